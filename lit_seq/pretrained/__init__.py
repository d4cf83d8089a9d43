"""Pretrained Hugging Face models as lit_seq networks. `transformers` is imported only when one is used."""
