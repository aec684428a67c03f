"""How Hugging Face's GPT-2 checkpoints map onto our network."""

from jaxuda.data.bpe import load_bpe
from jaxuda.models.family import Family, TreePath
from jaxuda.models.gpt2_config import Gpt2Config
from jaxuda.models.prompt_model import PromptModel

_MODULES = {
    "words": "wte",
    "positions": "wpe",
    "attention_norm": "ln_1",
    "qkv": "attn.c_attn",
    "o": "attn.c_proj",
    "feed_forward_norm": "ln_2",
    "wi": "mlp.c_fc",
    "wo": "mlp.c_proj",
    "final_norm": "ln_f",
}


def hugging_face_name(path: TreePath) -> str:
    *layer, module, leaf = path
    prefix = f"h.{layer[0].removeprefix('layer_')}." if layer else ""
    return f"{prefix}{_MODULES[module]}.{'bias' if leaf == 'bias' else 'weight'}"


GPT2 = Family(
    Gpt2Config.from_hugging_face,
    load_bpe,
    hugging_face_name,
    PromptModel,
    modern_name=lambda name: name.removeprefix("transformer."),
    transposed=False,
)
