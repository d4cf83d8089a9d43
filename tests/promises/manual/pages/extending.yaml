# docs/extending.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  attentive.py: |
    # attentive.py
    import torch
    from torch import nn

    from lit_seq import EncoderDecoder, Output


    class Attentive(EncoderDecoder):
        def __init__(self, dim: int = 128):
            super().__init__()
            self.dim = dim
            self.encoder, self.decoder = nn.GRU(dim, dim, batch_first=True), nn.GRU(dim, dim, batch_first=True)
            self.output = nn.Linear(2 * dim, dim)

        def encode(self, x, mask):  # (B, S, dim) and (B, S)
            return self.encoder(x)[0], mask

        def decode(self, y, memory, state=None, mask=None):  # (B * K, T, dim): beam search has K rows for each source
            source, source_mask = (each.repeat_interleave(len(y) // len(each), 0) for each in memory)
            hidden, state = self.decoder(y, None if state is None else state[None])
            attention = (hidden @ source.mT).masked_fill(~source_mask[:, None], -torch.inf).softmax(2)
            return Output(self.output(torch.cat([hidden, attention @ source], 2)), state[0])
  attentive: |
    python -c "import attentive, lit_seq; lit_seq.check_network(attentive.Attentive())"
    lit-seq fit --config translation/tiny --import attentive --model.network attentive.Attentive --model.network.dim 64 \
                --data.train data/multi30k/train --data.source de --data.target en --trainer.max_steps 200 --out runs/attentive
    lit-seq translate runs/attentive --import attentive -i data/multi30k/val.de -o val.en
  gated.py: |
    # gated.py
    from torch import nn

    from lit_seq import Backbone, Output


    class Gated(Backbone):
        def __init__(self, dim: int = 128):
            super().__init__()
            self.dim, self.gru, self.gate = dim, nn.GRU(dim, dim, batch_first=True), nn.Linear(dim, dim)

        def forward(self, x, state):
            hidden, state = self.gru(x, None if state is None else state[None])
            return Output(hidden * self.gate(x).sigmoid(), state[0])
  gated.yaml: |
    # gated.yaml
    model:
      init_args:
        network:
          class_path: gated.Gated
          init_args:
            dim: 64
  gated: |
    python -c "import gated, lit_seq; lit_seq.check_network(gated.Gated())"
    lit-seq fit --config lm/tiny --config gated.yaml --import gated --data.train text.txt --trainer.max_steps 200 --out runs/gated
    lit-seq generate runs/gated --import gated
  even.py: |
    # even.py
    from lit_seq import AddOn


    class EvenSurprisal(AddOn):
        name = "unevenness"

        def __init__(self, weight: float = 0.05):
            super().__init__()
            self.weight = weight

        def penalty(self, step):
            losses, mask = step.token_losses(step.output.hidden), step.batch.mask  # each (B, T)
            means = losses.sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)
            return self.weight * ((losses - means).square() * mask).sum()
  even: |
    lit-seq fit --config translation/tiny --import even --model.add_ons+=even.EvenSurprisal --model.add_ons.weight 0.1 \
                --data.train data/multi30k/train --data.source de --data.target en --trainer.max_steps 200 --out runs/even
  focal.py: |
    # focal.py
    from lit_seq import AddOn


    class Focal(AddOn):
        def __init__(self, power: float = 1.0):
            super().__init__()
            self.power = power

        def weights(self, step):
            probabilities = (-step.nll(step.output.hidden)).exp()
            step.logs["easiness"] = probabilities[step.batch.mask].mean()
            return (1 - probabilities) ** self.power
  focal: |
    lit-seq fit --config lm/tiny --model.add_ons+=focal.Focal --model.add_ons.power 0.5 --import focal \
                --data.train text.txt --trainer.max_steps 200 --out runs/focal
  classifier.py: |
    # classifier.py
    from torch import nn

    from lit_seq import Batch, Embeddings, Optimizer, Output, ParallelDataModule, Schedule, Task, Vocabulary


    class Classifier(Task):
        reads, counts = (ParallelDataModule,), "lines"

        def __init__(self, optimizer: Optimizer, schedule: Schedule, dim: int = 64):
            super().__init__(nn.Linear(dim, dim), Embeddings(), optimizer, schedule)

        def build(self, vocabulary: Vocabulary):
            self.embeddings.build(vocabulary, self.network.in_features, paired=True)

        def forward(self, batch: Batch, state=None):
            mask = batch.source_mask[:, :, None]
            means = (self.embeddings.of_source(batch.source) * mask).sum(1) / mask.sum(1)
            return Output(self.network(means) @ self.embeddings.target.weight.T)  # a score for each label

        def loss(self, step, weights):
            """Return a sum, and the number of its terms. Each step divides by those of all ranks."""
            losses = nn.functional.cross_entropy(step.output.hidden, step.batch.targets[:, 0], reduction="none")
            return (weights[:, 0] * losses).sum(), len(step.batch.rows)

        def predict_lines(self, lines):
            sources = [[*ids, 0] for ids in self.vocabulary.source.encode(lines)]  # id 0 ends a line
            scores = self(Batch.of([[0]] * len(lines), sources).to(self.device)).hidden
            return [self.vocabulary.target.decode([label]) for label in scores.argmax(1).tolist()]
  classifier.yaml: |
    # classifier.yaml
    model:
      class_path: classifier.Classifier
      init_args:
        optimizer: {class_path: lit_seq.AdamW, init_args: {lr: 0.02}}
        schedule: lit_seq.Linear
    data:
      class_path: lit_seq.ParallelDataModule
      init_args:
        target_tokenizer: lit_seq.Words
  classifier: |
    lit-seq fit --config classifier.yaml --import classifier --data.train labels.tsv --trainer.max_steps 200 --out runs/labels
    lit-seq predict --ckpt_path runs/labels --import classifier --data.predict text.txt -o text.labels
names:
  - AddOn.weights(step)
  - AddOn.penalty(step)
  - AddOn.loss(step, weights)
  - AddOn.enter(state)
  - AddOn.check(task)
  - AddOn.build(task)
  - AddOn.start_run
  - AddOn.start_epoch
  - AddOn.joining_epochs
  - AddOn.evaluate(task, split)
  - AddOn.run_state()
  - AddOn.load_run_state(state)
  - AddOn.name
  - AddOn.scores
  - Step.rerun()
  - Step.token_losses
  - Step.nll
  - EncoderDecoder.encode
  - EncoderDecoder.decode
  - Task.scores
  - Task.start_evaluation
  - Task.evaluate
  - Task.finish_evaluation
  - Head.build
  - Head.log_probs
  - Head.loss
  - Tokenizer.fit
  - Tokenizer.encode
  - Tokenizer.decode
  - Tokenizer.tokens
  - SentenceEncoder.forward
  - Optimizer.make
  - Schedule.factor
  - Batching.cut
  - Adaptation.log_probs
  - TextDataModule.open
  - TextDataModule.measure
  - TextDataModule.describe_training
  - TextDataModule.train_batches
  - TextDataModule.evaluation_batches
  - Batch
