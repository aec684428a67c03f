import dataclasses

import numpy as np
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.models.classifiers import TrainableModel
from jaxuda.models.families import find_family
from jaxuda.training.costs import forward_flops, training_flops

SIZES = {"num_hidden_layers": 2, "vocab_size": 500, "attn_implementation": "eager"}
T5 = transformers.T5Config(d_model=128, d_ff=256, d_kv=16, num_heads=4, **SIZES)
BERT = transformers.BertConfig(hidden_size=96, intermediate_size=200, **SIZES)
GPT2 = transformers.GPT2Config(n_embd=192, **SIZES)

LLAMA = transformers.LlamaConfig(
    hidden_size=192, num_attention_heads=6, num_key_value_heads=2, **SIZES
)


def ids(count):
    return torch.ones((1, count), dtype=torch.long)


@pytest.mark.parametrize(
    ("network", "config", "lengths", "arguments"),
    [
        (transformers.BertModel, BERT, (40, 0), {"input_ids": ids(40)}),
        (transformers.LlamaForCausalLM, LLAMA, (0, 9), {"input_ids": ids(9)}),
        (transformers.GPT2LMHeadModel, GPT2, (0, 9), {"input_ids": ids(9)}),
        (
            transformers.T5ForConditionalGeneration,
            T5,
            (40, 9),
            {"input_ids": ids(40), "decoder_input_ids": ids(9)},
        ),
    ],
)
def test_the_formula_matches_pytorchs_counter(network, config, lengths, arguments):
    ours = find_family(config.model_type).config.from_hugging_face(config.to_dict())
    examples = Examples(*(Ragged.of([np.ones(count, int)]) for count in lengths))
    with FlopCounterMode(display=False) as counter:
        output = network(config)(**arguments)[0]
        forward = counter.get_total_flops()
        output.sum().backward()
    # PyTorch also counts the half of causal attention that is masked, and BERT's pooler.
    assert sum(forward_flops(ours, examples)) == pytest.approx(forward, rel=0.01)
    tuned = TrainableModel(ours, peft="none")
    assert training_flops(tuned, examples) == pytest.approx(counter.get_total_flops(), rel=0.01)
    frozen = training_flops(dataclasses.replace(tuned, peft="ia3"), examples)
    assert 2 * forward * 0.99 < frozen < 2.1 * forward
