"""FEUDA (Uppaal, Li and Hu 2024): fill in blanks in both domains, then classify the source."""

from jaxuda.data.domains import pool
from jaxuda.data.masking import masked_texts
from jaxuda.data.prompts import Prompt
from jaxuda.methods.source_only import classification, supervised_loss
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan, Stage, Trained


def masking(task: Task, name: str) -> Stage:
    assert isinstance(task.codec, Prompt)
    # Sorted, so that adapting A to B and B to A is one and the same stage.
    texts = sorted(pool(task.sources).texts + task.target_texts)
    config = task.config
    corpus = masked_texts(texts, task.codec.tokenizer, config.masking, config.data.max_length)
    return task.stage(name, supervised_loss, {"examples": task.stream(corpus)})


def feuda(task: Task) -> Plan:
    [adapted] = yield [masking(task, "feuda_masking")]
    [result] = yield [classification(task, "feuda_classification", start=adapted)]
    return Trained(task.model, result.params)
