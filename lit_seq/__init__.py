"""Train translators, language models and sentence embedders from raw text.

The names here are the public ones. Each is imported on first use, so that `lit-seq --help` needs no torch.
Under `python -m lit_seq` this file runs while the working folder is on the path, so it loads no other module.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__version__ = "0.3.0.dev0"

_EXPORTS = {
    "batch": ["Batch"],
    "errors": ["RunError", "UserError"],
    "loading": ["load"],
    "part": ["Part"],
    "add_ons.consistency": ["Consistency"],
    "add_ons.dropout_cap": ["DropoutCap"],
    "add_ons.outliers": ["OutlierExposure"],
    "add_ons.self_pacing": ["SelfPacing"],
    "add_ons.synthetic_gradients": ["SyntheticGradients"],
    "add_ons.tagging": ["Tagging"],
    "add_ons.weight_decay_cap": ["WeightDecayCap"],
    "add_ons.weight_penalty": ["WeightPenalty"],
    "data.datamodule": ["TextDataModule"],
    "data.samplers": ["Batching", "Buckets", "Competence", "Windows"],
    "data.parallel": ["ParallelDataModule"],
    "decoding.options": ["Search"],
    "layers.adaptive_softmax": ["AdaptiveSoftmax"],
    "layers.attention": ["CrossAttention", "SelfAttention"],
    "layers.block": ["Block"],
    "layers.embeddings": ["Embeddings"],
    "layers.heads": ["Head", "Softmax"],
    "layers.norms": ["Norms"],
    "networks.contract": ["check_network"],
    "networks.interfaces": ["Backbone", "EncoderDecoder", "Output"],
    "optim.optimizers": ["SGD", "AdaDelta", "Adam", "AdamW", "Muon", "Optimizer", "TorchOptimizer"],
    "optim.schedules": ["Cosine", "InverseSqrt", "Linear", "Plateau", "Schedule", "TorchSchedule"],
    "tasks.add_on": ["AddOn", "Step"],
    "tasks.average": ["average"],
    "tasks.extending": ["extend_vocabulary"],
    "tasks.task": ["Task"],
    "tokenization.ngrams": ["CharacterNGrams"],
    "tokenization.sentence_piece": ["SentencePiece"],
    "tokenization.tokenizers": ["Characters", "Tokenizer", "Words"],
    "tokenization.vocabulary": ["Vocabulary"],
    "training.averaging": ["AveragedSGD", "MovingAverage"],
    "training.gradient_norms": ["GradientNorms"],
    "training.run_folder": ["RunFolder"],
    "translation.back_translation": ["BackTranslationConfidence"],
    "translation.compare": ["compare", "compare_groups"],
    "translation.ensemble": ["Ensemble"],
    "translation.halting": ["Halting"],
    "translation.evaluation": ["SearchTuning"],
    "translation.self_paced": ["SelectivePacing", "SelfPacedTranslator"],
    "translation.transformer": ["Transformer"],
    "translation.translator": ["Translator"],
    "translation.universal": ["UniversalTransformer"],
    "language_model.adaptation": ["Adaptation", "DynamicEvaluation", "NeuralCache"],
    "language_model.data": ["BPTTDataModule", "LinesDataModule"],
    "language_model.composed": ["ComposedEmbeddings"],
    "language_model.model": ["LanguageModel"],
    "language_model.recurrent": ["GRU", "LSTM", "Elman"],
    "language_model.regularized": ["AWDLSTM", "QRNN"],
    "language_model.relational": ["RelationalMemory"],
    "language_model.transformer": ["CausalTransformer"],
    "pretrained.causal": ["PretrainedBackbone"],
    "pretrained.encoder_decoder": ["PretrainedEncoderDecoder"],
    "pretrained.tokenizer": ["PretrainedTokenizer"],
    "embedding.embedder": ["SentenceEmbedder"],
    "embedding.encoders": ["Averaging", "BiLSTM", "SentenceEncoder"],
    "embedding.mine": ["mine"],
    "serving.serve": ["serve"],
    "sharing.card": ["info"],
    "sharing.export": ["export"],
    "cleaning.clean": ["clean"],
    "reporting.report": ["report"],
    "corpora.download": ["download"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> "Any":
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
