"""The same model and loss in transformers + peft: the benchmarks' peer and the tests' oracle."""

from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from flax.traverse_util import flatten_dict, unflatten_dict
from torch.nn.utils.rnn import pad_sequence

from jaxuda.data.batches.examples import Examples
from jaxuda.models.families import find_family
from jaxuda.models.families.family import TreePath
from jaxuda.models.peft import INPUT_SCALE, LORA_DOWN, LORA_UP, OUTPUT_SCALE, Params
from jaxuda.system.storage import read_json

_IGNORED = -100
# Patterns for the modules that IA3 scales the output of, that it scales the input of, and LoRA's.
_BERT = (r".*(key|value)", r".*\d\.output\.dense", r".*(query|value)")
_LLAMA = (r".*(k_proj|v_proj)", r".*down_proj", r".*(q_proj|v_proj)")
_TARGETS = {
    "t5": (r".*\.[kv]", r".*\.wo", r".*\.[qv]"),
    "gpt2": (r".*c_attn", r".*mlp\.c_proj", r".*c_attn"),
    "distilbert": (r".*(k_lin|v_lin)", r".*lin2", r".*(q_lin|v_lin)"),
    "mpnet": (r".*attn\.[kv]", _BERT[1], r".*attn\.[qv]"),
    "modernbert": (r".*Wqkv", r".*mlp\.Wo", r".*Wqkv"),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _BERT),
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _LLAMA),
}
_SUFFIXES = {
    INPUT_SCALE: "ia3_l.default",
    OUTPUT_SCALE: "ia3_l.default",
    LORA_DOWN: "lora_A.default.weight",
    LORA_UP: "lora_B.default.weight",
}


class Tuning:
    """Gives a transformers model our `params`: IA3's, LoRA's, or all of its weights."""

    def __init__(self, model: torch.nn.Module, params: Params, lora_alpha: float = 8.0) -> None:
        family = model.config.model_type
        self._family, self._ours = find_family(family), flatten_dict(params)
        leaves = {path[-1]: value for path, value in self._ours.items()}
        outputs, inputs, lora = _TARGETS[family]
        shared = {"fan_in_fan_out": family == "gpt2"}
        if OUTPUT_SCALE in leaves:
            targets = {"target_modules": f"{outputs}|{inputs}", "feedforward_modules": inputs}
            peft.inject_adapter_in_model(peft.IA3Config(**targets, **shared), model)
        elif LORA_UP in leaves:
            size = {"r": len(leaves[LORA_UP]), "lora_alpha": lora_alpha}
            config = peft.LoraConfig(target_modules=lora, **size, **shared)
            peft.inject_adapter_in_model(config, model)

        self.tensors, named = {}, dict(model.named_parameters(remove_duplicate=False))
        for path, values in self._ours.items():
            name = self._family.hugging_face_name(path)
            if suffix := _SUFFIXES.get(path[-1]):
                name = name.removesuffix("weight") + suffix
            # RoBERTa's classifier has no pooler, but a first layer that is one.
            places = f"{model.base_model_prefix}.{name}", name, name.replace("pooler", "classifier")
            self.tensors[path] = named[next(place for place in places if place in named)]
            self._as_ours(path, self.tensors[path].data).copy_(torch.tensor(np.asarray(values)))
        held = set(map(id, self.tensors.values()))
        added = (n for n, p in model.named_parameters() if ".default" in n and id(p) not in held)
        if strangers := list(added):
            raise ValueError(f"peft trains parameters that we lack: {strangers}")

    def values(self) -> Params:
        return self._tree({path: tensor.data for path, tensor in self.tensors.items()})

    def grads(self) -> Params:
        return self._tree({path: tensor.grad for path, tensor in self.tensors.items()})

    def _tree(self, tensors: dict[TreePath, torch.Tensor]) -> Params:
        return unflatten_dict({p: self._as_ours(p, x).float().numpy() for p, x in tensors.items()})

    def _as_ours(self, path: TreePath, tensor: torch.Tensor) -> torch.Tensor:
        """A view in our layout."""
        if path[-1] in (INPUT_SCALE, OUTPUT_SCALE):  # On GPT-2, peft has ones for the queries too.
            return tensor.view(-1)[-len(self._ours[path]) :]
        is_kernel = path[-1] == "kernel" and self._family.transposed
        return tensor.T if is_kernel or path[-1] in (LORA_DOWN, LORA_UP) else tensor


class Peer:
    """A T5 or a decoder that scores answers. `options` go to `from_pretrained`."""

    def __init__(
        self, folder: Path, params: Params, lora_alpha: float = 8.0, **options: object
    ) -> None:
        self._causal = read_json(folder / "config.json")["model_type"] != "t5"
        kind = "AutoModelForCausalLM" if self._causal else "T5ForConditionalGeneration"
        self.model = getattr(transformers, kind).from_pretrained(folder, **options)
        self.tuning = Tuning(self.model, params, lora_alpha)
        self.model.eval()

    def logits_and_nll(self, examples: Examples) -> tuple[torch.Tensor, torch.Tensor]:
        """On a batch padded to its longest. Each example has one answer."""
        inputs, answers = (
            [torch.tensor(side[i], dtype=torch.long) for i in range(len(examples))]
            for side in (examples.inputs, examples.answers)
        )
        labels = pad_sequence(answers, batch_first=True, padding_value=_IGNORED)
        labels = labels.to(self.model.device)
        logits = self._continue(inputs, answers) if self._causal else self._decode(inputs, labels)
        nll = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), reduction="none"
        )
        return logits, nll.view_as(labels).sum(1) / (labels != _IGNORED).sum(1)

    def _decode(self, inputs: list[torch.Tensor], labels: torch.Tensor) -> torch.Tensor:
        previous = self.model.prepare_decoder_input_ids_from_labels(labels)
        return self.model(
            **padded(inputs, labels.device), decoder_input_ids=previous, use_cache=False
        ).logits

    def _continue(self, inputs: list[torch.Tensor], answers: list[torch.Tensor]) -> torch.Tensor:
        wholes = [torch.cat(pair) for pair in zip(inputs, answers, strict=True)]
        states = self.model.base_model(
            **padded(wholes, self.model.device), use_cache=False
        ).last_hidden_state
        rows = zip(states, inputs, wholes, strict=True)
        before = [row[len(prompt) - 1 : len(whole) - 1] for row, prompt, whole in rows]
        return self.model.lm_head(pad_sequence(before, batch_first=True))

    def start_training(self, learning_rate: float, warmup_steps: int, steps: int) -> None:
        self._adam = torch.optim.Adam(self.tuning.tensors.values(), learning_rate)
        self._decay = transformers.get_linear_schedule_with_warmup(self._adam, warmup_steps, steps)

    def train_step(self, examples: Examples, clip_norm: float) -> float:
        self._adam.zero_grad()
        loss = self.logits_and_nll(examples)[1].mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.tuning.tensors.values(), clip_norm)
        self._adam.step()
        self._decay.step()
        return loss.item()


def padded(sequences: list[torch.Tensor], device: object) -> dict[str, torch.Tensor]:
    ids = pad_sequence(sequences, batch_first=True, padding_value=-1).to(device)
    return {"input_ids": ids.clamp(min=0), "attention_mask": ids >= 0}
