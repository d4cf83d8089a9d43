"""Train translators, language models and sentence embedders from raw text.

The names here are the public ones. Each is imported on first use, so that `lit-seq --help` needs no torch.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "errors": ["RunError", "UserError"],
    "spec": ["Part"],
    "text.tokenizers": ["Characters", "Tokenizer", "Words"],
    "text.pieces": ["SentencePiece"],
    "text.ngrams": ["CharacterNGrams"],
    "optim.optimizers": ["SGD", "AdaDelta", "Adam", "AdamW", "Muon", "Optimizer", "TorchOptimizer"],
    "optim.schedules": ["Cosine", "InverseSqrt", "Linear", "Plateau", "Schedule", "TorchSchedule"],
    "data.bptt": ["BPTTDataModule"],
    "data.lines": ["LinesDataModule"],
    "data.parallel": ["ParallelDataModule"],
    "data.batching": ["Batching", "Buckets", "Windows"],
    "data.curriculum": ["Competence"],
    "models.interfaces": ["Backbone", "EncoderDecoder", "Output"],
    "models.embeddings": ["Embeddings"],
    "models.heads": ["Head", "Softmax"],
    "models.recurrent": ["GRU", "LSTM", "Elman"],
    "models.adaptive": ["AdaptiveSoftmax"],
    "models.regularized": ["AWDLSTM", "QRNN"],
    "models.relational": ["RelationalMemory"],
    "models.causal_transformer": ["CausalTransformer"],
    "models.transformer": ["Transformer"],
    "models.universal": ["UniversalTransformer"],
    "layers.norms": ["Norms"],
    "layers.halting": ["Halting"],
    "models.sentence_encoders": ["Averaging", "BiLSTM", "SentenceEncoder"],
    "objectives.add_on": ["AddOn", "Step"],
    "objectives.self_pacing": ["SelfPacing"],
    "objectives.consistency": ["Consistency"],
    "objectives.selection": ["SelectivePacing"],
    "objectives.outliers": ["OutlierExposure"],
    "objectives.synthetic": ["SyntheticGradients"],
    "objectives.tagging": ["Tagging"],
    "objectives.adaptation": ["Adaptation", "DynamicEvaluation", "NeuralCache"],
    "objectives.weight_penalty": ["WeightPenalty"],
    "callbacks.gradient_norms": ["GradientNorms"],
    "callbacks.averaging": ["AveragedSGD", "MovingAverage"],
    "callbacks.run_folder": ["RunFolder"],
    "decoding.options": ["Search"],
    "tasks.ensemble": ["Ensemble"],
    "tasks.loading": ["load"],
    "tasks.language_model": ["LanguageModel"],
    "tasks.embedder": ["SentenceEmbedder"],
    "tasks.translator": ["SelfPacedTranslator", "Translator"],
    "tools.clean": ["clean"],
    "tools.average": ["average"],
    "tools.compare": ["compare"],
    "tools.contract": ["check_network"],
    "tools.report": ["report"],
    "tools.download": ["download"],
    "tools.mine": ["mine"],
    "tools.export": ["export"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
