"""Makes a model's folder into one of sentence-transformers', in the form that the Hub's have."""

import json

from jaxuda.models.pretrained.hub import find_pretrained


def as_sentence_model(
    folder, mode="mean", prefix="", normalise=True, pools_prefix=True, lowercase=False, inner=""
):
    """`inner` is where the network lies within it."""
    paths = {"Transformer": inner, "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(paths.items())
    ]
    pooling = {"word_embedding_dimension": 16, "include_prompt": pools_prefix}
    older = {"cls": "cls_token", "mean": "mean_tokens", "max": "max_tokens"}
    pooling |= {f"pooling_mode_{older[mode]}": True} if mode in older else {"pooling_mode": mode}
    prompts = {"prompts": {"query": prefix, "document": "no"}, "default_prompt_name": "query"}
    (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, content in {
        "modules.json": modules[: 2 + normalise],
        "1_Pooling/config.json": pooling,
        "config_sentence_transformers.json": prompts,
        f"./{inner}/sentence_bert_config.json": {"max_seq_length": 96, "do_lower_case": lowercase},
    }.items():
        (folder / name).write_text(json.dumps(content))
    return find_pretrained(str(folder))
