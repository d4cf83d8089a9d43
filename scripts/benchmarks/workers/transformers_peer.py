"""t5-small in plain transformers, and beside it in lit_seq, each timed without its start. Prints a JSON object.

transformers_peer.py decode DEVICE SOURCES OUTPUT BEAM BATCH    # a batch of 0 means lit_seq
transformers_peer.py train DEVICE SOURCES TARGETS FOLDER BATCH STEPS
"""

import json
import sys
import time
from pathlib import Path

import torch
import transformers

NAME, PREFIX = "google-t5/t5-small", "translate English to German: "
WARMUP_STEPS = 2


def decode(device: str, sources: str, output: str, beam: str, batch: str) -> dict[str, float]:
    """Translate a file. `generate` gets its lines sorted by length, as lit_seq sorts them."""
    lines = Path(sources).read_text("utf-8").splitlines()
    if batch == "0":
        import lit_seq

        model = lit_seq.load(f"hf:{NAME}", device)
        start = time.perf_counter()
        found = model.translate(lines, int(beam), source_prefix=PREFIX)
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(NAME).to(device)
        start, found = time.perf_counter(), [""] * len(lines)
        order = torch.tensor(list(map(len, tokenizer(lines)["input_ids"]))).argsort(stable=True)
        for rows in order.split(int(batch)):
            inputs = tokenizer([PREFIX + lines[row] for row in rows], padding=True, return_tensors="pt").to(device)
            ids = model.generate(**inputs, num_beams=int(beam), max_new_tokens=200, early_stopping=int(beam) > 1)
            for row, text in zip(rows, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True):
                found[row] = text
    seconds = time.perf_counter() - start
    Path(output).write_text("".join(f"{line}\n" for line in found), "utf-8")
    return {"sentences/s": len(lines) / seconds}


def train(device: str, sources: str, targets: str, folder: str, batch: str, steps: str) -> dict[str, float]:
    """Fine-tune with `Seq2SeqTrainer` as it comes, and count the target tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(NAME)
    pairs = zip(*(Path(file).read_text("utf-8").splitlines() for file in (sources, targets)), strict=True)
    marks: list[tuple[float, int]] = []

    class Counting(transformers.Seq2SeqTrainer):
        def training_step(self, model, inputs, *others, **settings):
            marks.append((time.perf_counter(), int((inputs["labels"] != -100).sum())))
            return super().training_step(model, inputs, *others, **settings)

    settings = {"per_device_train_batch_size": int(batch), "max_steps": int(steps), "use_cpu": device == "cpu"}
    Counting(
        model,
        transformers.Seq2SeqTrainingArguments(
            folder, save_strategy="no", disable_tqdm=True, report_to="none", **settings
        ),
        transformers.DataCollatorForSeq2Seq(tokenizer, model),
        [tokenizer(PREFIX + source, text_target=target) for source, target in pairs],
    ).train()
    return {"tokens/s": sum(tokens for _, tokens in marks[WARMUP_STEPS:-1]) / (marks[-1][0] - marks[WARMUP_STEPS][0])}


if __name__ == "__main__":
    print(json.dumps({"decode": decode, "train": train}[sys.argv[1]](*sys.argv[2:])))
