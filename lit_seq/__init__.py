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
    "add_ons.confidence_pacing": ["ConfidencePacing"],
    "add_ons.ngram_sharing": ["NGramSharing"],
    "add_ons.outlier_exposure": ["OutlierExposure"],
    "add_ons.regularizers": ["Consistency", "DropoutCap", "WeightDecayCap", "WeightPenalty"],
    "add_ons.self_pacing": ["SelfPacing"],
    "add_ons.synthetic_gradients": ["SyntheticGradients"],
    "add_ons.tagging": ["Tagging"],
    "data.datamodule": ["TextDataModule"],
    "data.download": ["download"],
    "data.parallel": ["ParallelDataModule"],
    "data.samplers": ["Batching", "Buckets", "Competence", "Windows"],
    "decoding.options": ["Search"],
    "layers.embeddings": ["Embeddings"],
    "layers.heads": ["AdaptiveSoftmax", "Head", "Softmax"],
    "layers.interfaces": ["Backbone", "EncoderDecoder", "Output", "check_network"],
    "layers.transformer_layers": ["Block", "CrossAttention", "Norms", "SelfAttention"],
    "optim.optimizers": ["AdaDelta", "Adam", "AdamW", "Muon", "Optimizer", "SGD", "TorchOptimizer"],
    "optim.schedules": ["Cosine", "InverseSqrt", "Linear", "Plateau", "Schedule", "TorchSchedule"],
    "tasks.add_on": ["AddOn", "Step"],
    "tasks.checkpoint_averaging": ["average"],
    "tasks.vocabulary_extension": ["extend_vocabulary"],
    "tasks.task": ["Task"],
    "tokenization.sentence_piece": ["SentencePiece"],
    "tokenization.tokenizers": ["CharacterNGrams", "Characters", "Tokenizer", "Words"],
    "tokenization.vocabulary": ["Vocabulary"],
    "training.weight_averaging": ["AveragedSGD", "MovingAverage"],
    "training.progress": ["Advice", "GradientNorms"],
    "training.run_folder": ["RunFolder"],
    "translation.auto": ["auto"],
    "translation.back_translation": ["BackTranslationConfidence"],
    "translation.compare": ["compare", "compare_groups"],
    "translation.engines": ["Ensemble"],
    "translation.evaluation": ["SearchTuning"],
    "translation.translation_memory": ["Memory"],
    "translation.self_paced_translator": ["SelectivePacing", "SelfPacedTranslator"],
    "translation.transformer": ["Transformer"],
    "translation.translator": ["Translator"],
    "translation.universal_transformer": ["Halting", "UniversalTransformer"],
    "language_model.adaptation": ["Adaptation", "DynamicEvaluation", "NeuralCache"],
    "language_model.composed_embeddings": ["ComposedEmbeddings"],
    "language_model.lm_datamodules": ["BPTTDataModule", "LinesDataModule"],
    "language_model.language_model": ["LanguageModel"],
    "language_model.recurrent": ["AWDLSTM", "Elman", "GRU", "LSTM", "QRNN", "RelationalMemory"],
    "language_model.causal_transformer": ["CausalTransformer"],
    "pretrained.hf_tokenizer": ["PretrainedTokenizer"],
    "pretrained.hf_networks": ["PretrainedBackbone", "PretrainedEncoderDecoder"],
    "embedding.embedder": ["SentenceEmbedder"],
    "embedding.encoders": ["Averaging", "BiLSTM", "SentenceEncoder"],
    "embedding.mine": ["mine"],
    "documents.document": ["Document", "Segment"],
    "documents.translation_job": ["DOCUMENT_FORMATS"],
    "documents.translate_file": ["translate_file"],
    "serving.serve": ["serve"],
    "sharing.model_card": ["info"],
    "sharing.export": ["export"],
    "cleaning.clean": ["clean"],
    "reporting.report": ["report"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> "Any":
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
