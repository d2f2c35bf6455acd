"""`examples/chat.py`, with a tiny model whose tokens are letters."""

import io
import runpy
import string
import sys
from functools import partial
from pathlib import Path

import pytest

import saturant as st
from tests.frontends.gguf.tiny import tiny
from tests.frontends.torch.checking import needed

pytestmark = pytest.mark.slow

CHAT = Path(__file__).parents[3] / "examples" / "chat.py"
WORDS = [*string.ascii_lowercase, *string.digits, ":", "AB", "A", "B"]
END = WORDS.index(":")
TOKENIZER = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.tokens": WORDS,
    "tokenizer.ggml.token_type": [3 if word == ":" else 1 for word in WORDS],
    "tokenizer.ggml.merges": ["A B"],
    "tokenizer.ggml.bos_token_id": END,
    "tokenizer.ggml.eos_token_id": END,
    "tokenizer.chat_template": "{% for m in messages %}{{ m.role[0] + m.content }}:{% endfor %}a",
}


def greedy(model, text, limit):
    ids, reply = [WORDS.index(letter) for letter in text], ""
    while len(reply) < limit and (token := model.logits(ids)[-1].argmax()) != END:
        ids, reply = [*ids, token], reply + WORDS[token]
    return reply


def test_it_replies_and_reads_each_token_once(tmp_path, monkeypatch, capsys):
    needed("transformers")
    model, read, call = tiny(tied=False), [], st.Session.__call__
    path = model.write(tmp_path / "model.gguf", **TOKENIZER)

    def counting(session, input_ids):
        read.extend(WORDS[token] for token in input_ids[0])
        return call(session, input_ids)

    monkeypatch.setattr(st, "compile", partial(st.compile, target="reference"))
    monkeypatch.setattr(st.Session, "__call__", counting)
    monkeypatch.setattr(sys, "argv", ["chat.py", str(path), "--limit", "5"])
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"hello\nagain\n{'x' * 40}\n"))
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path(str(CHAT), run_name="__main__")
    first = greedy(model, "uhello:a", 5)
    second = greedy(model, prompt := f"uhello:a{first}:uagain:a", 5)
    printed = capsys.readouterr()
    assert (len(first), len(second)) == (5, 1)  # One reaches the limit, and the other its end.
    assert printed.out == f"> {first}\n> {second}\n> "
    assert "".join(read) == f"{prompt}{second}:u{'x' * 40}:a"
    assert "context length" in printed.err
