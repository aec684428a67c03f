"""Tiny tokenizers, in the files and with the control tokens that each family's real ones have."""

import io
import json

import sentencepiece
from tokenizers import processors
from tokenizers.implementations import ByteLevelBPETokenizer

from tests.support import tiny, tiny_bert

TEXTS = [*tiny.reviews("kitchen").text, *tiny.reviews("concerts").text]
CHAT_ML = (
    "{{ '<|im_start|>system\\nIt is ' + strftime_now('%Y') + '.<|im_end|>\\n' }}"
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
INST = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ ' [INST] ' + m.content + ' [/INST]' if m.role == 'user' else ' ' + m.content + eos_token }}"
    "{% endfor %}"
)


def _settings(folder, **settings):
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _bpe(*control):
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS, 690, show_progress=False, special_tokens=list(control))
    return trained


def _pieces(path, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=600, minloglevel=2, **options
    )
    path.write_bytes(model.getvalue())


def roberta(folder):
    _bpe("<s>", "<pad>", "</s>", "<unk>", "<mask>").save_model(str(folder))


def xlm_roberta(folder):
    _pieces(folder / "sentencepiece.bpe.model")


def mpnet(folder):
    pieces = "<s>", "<pad>", "</s>", "[UNK]", "<mask>", *tiny_bert.PIECES[5:]
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")


def modernbert(folder):
    trained = _bpe("[PAD]", "[CLS]", "[SEP]", "[MASK]")
    trained.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    trained.save(str(folder / "tokenizer.json"))
    _settings(folder, tokenizer_class="PreTrainedTokenizerFast", pad_token="[PAD]")


def llama(folder):
    """It opens every text with a token, and has no chat template."""
    trained = _bpe("<|begin|>", "<|end|>")
    opening = [("<|begin|>", 0)]
    trained.post_processor = processors.TemplateProcessing("<|begin|> $A", special_tokens=opening)
    trained.save(str(folder / "tokenizer.json"))
    _settings(folder, tokenizer_class="PreTrainedTokenizerFast", eos_token="<|end|>")


def mistral(folder):
    _pieces(folder / "tokenizer.model", model_type="bpe", byte_fallback=True)
    _settings(folder, tokenizer_class="LlamaTokenizer", add_bos_token=True, chat_template=INST)


def qwen(folder):
    """It opens a text with no token."""
    control = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
    _bpe(*control).save_model(str(folder))
    _settings(folder, eos_token=control[2], additional_special_tokens=control)
    (folder / "chat_template.jinja").write_text(CHAT_ML)
