"""FEUDA (Uppaal, Li and Hu 2024): fill in blanks in both domains, then classify the source."""

from jaxuda.data.domains import pool
from jaxuda.data.masking import masked_texts
from jaxuda.methods.source_only import answer_loss, classification
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan, Stage


def masking(task: Task, name: str) -> Stage:
    # Sorted, so that adapting A to B and B to A is one and the same stage.
    texts = sorted(pool(task.sources).texts + task.target_texts)
    config = task.config
    corpus = masked_texts(texts, task.prompt.tokenizer, config.masking, config.data.max_length)
    return task.stage(name, answer_loss, {"examples": corpus})


def feuda(task: Task) -> Plan:
    [adapted] = yield [masking(task, "feuda_masking")]
    [trained] = yield [classification(task, "feuda_classification", start=adapted)]
    return trained
