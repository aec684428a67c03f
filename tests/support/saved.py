"""Tiny models of several layers, as transformers itself saves them."""

import json

from jaxuda.data.text.tokenizer_files import load_tokenizer
from jaxuda.models.families import find_family
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support import tiny, tiny_bert, tiny_gpt2, tiny_tokenizers

_USUAL = tiny_bert.SHAPE | {"vocab_size": 704, "num_hidden_layers": 2}
_ROBERTA = _USUAL | {"max_position_embeddings": 258}
_DISTILBERT = {"vocab_size": 704, "dim": 16, "hidden_dim": 24, "n_heads": 2, "n_layers": 2}
_MODERNBERT = _USUAL | {"num_hidden_layers": 4, "local_attention": 8, "classifier_pooling": "mean"}
_MODERNBERT |= dict.fromkeys(["pad_token_id", "bos_token_id", "cls_token_id"], 0)
_MODERNBERT |= dict.fromkeys(["eos_token_id", "sep_token_id"], 2)
_DECODER = _USUAL | {"num_attention_heads": 4, "num_key_value_heads": 2}
_DECODER |= {"max_position_embeddings": 512}
_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
_WINDOWS = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}

# Each has its class, its shape, and what writes its tokenizer.
_FAMILIES = {
    "t5": (
        "T5ForConditionalGeneration",
        tiny.SHAPE | {"num_layers": 2, "num_decoder_layers": 3},
        tiny.write_tokenizer,
    ),
    "gpt2": ("GPT2LMHeadModel", tiny_gpt2.SHAPE | {"n_layer": 2}, tiny_gpt2.write_tokenizer),
    "bert": (
        "BertForPreTraining",
        tiny_bert.SHAPE | {"num_hidden_layers": 3},
        tiny_bert.write_tokenizer,
    ),
    "roberta": ("RobertaForMaskedLM", _ROBERTA, tiny_tokenizers.roberta),
    "xlm-roberta": (
        "XLMRobertaForMaskedLM",
        _ROBERTA | {"tie_word_embeddings": False, "type_vocab_size": 1},
        tiny_tokenizers.xlm_roberta,
    ),
    "distilbert": ("DistilBertForMaskedLM", _DISTILBERT, tiny_bert.write_tokenizer),
    "mpnet": ("MPNetForMaskedLM", _ROBERTA, tiny_tokenizers.mpnet),
    "modernbert": ("ModernBertForMaskedLM", _MODERNBERT, tiny_tokenizers.modernbert),
    "llama": (
        "LlamaForCausalLM",
        _DECODER | {"rope_parameters": _ROPE, "head_dim": 8, "tie_word_embeddings": True},
        tiny_tokenizers.llama,
    ),
    "mistral": ("MistralForCausalLM", _DECODER | {"sliding_window": 9}, tiny_tokenizers.mistral),
    "qwen2": ("Qwen2ForCausalLM", _DECODER | _WINDOWS, tiny_tokenizers.qwen),
    "qwen3": ("Qwen3ForCausalLM", _DECODER | {"head_dim": 6}, tiny_tokenizers.qwen),
}
ENCODERS = ["bert", "roberta", "xlm-roberta", "distilbert", "mpnet", "modernbert"]
DECODERS = ["llama", "mistral", "qwen2", "qwen3"]


def saved_by_transformers(family, folder, kind=None, **shape):
    """`kind` names another class than the one that it was pretrained as."""
    import torch
    import transformers

    usual, sizes, write_tokenizer = _FAMILIES[family]
    torch.manual_seed(0)
    kind = getattr(transformers, kind or usual)
    model = kind(kind.config_class(**sizes | shape))
    for weight in model.parameters():  # Layer norms start as ones, and biases as zeros.
        weight.data += (0.1 if family == "t5" else 0.2) * torch.randn_like(weight)
    model.save_pretrained(folder)
    write_tokenizer(folder)
    return find_pretrained(str(folder))


def tokenizer_in(folder, family):
    """The folder needs only the tokenizer's files."""
    if not (path := folder / "config.json").exists():
        path.write_text(json.dumps({"model_type": family}))
    return load_tokenizer(folder, find_family(family).tokenizer)
