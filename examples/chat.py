"""Talk with a language model. It needs `pip install 'saturant[gguf]' transformers jinja2`.

python examples/chat.py model.gguf
python examples/chat.py FOLDER/model.onnx       # as onnxruntime's model builder writes it
python examples/chat.py OWNER/NAME/FILE.gguf    # downloaded from Hugging Face
"""

import argparse
from contextlib import suppress
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer, TextStreamer

import saturant as st


class Chat:
    def __init__(self, path: Path, temperature: float = 0, limit: int = 512) -> None:
        self.session = st.compile(path).session()
        inside = {"gguf_file": path.name} if path.suffix == ".gguf" else {}
        self.tokenizer = AutoTokenizer.from_pretrained(path.parent, **inside)
        self.temperature, self.limit, self.random = temperature, limit, np.random.default_rng()
        self.messages: list[dict[str, str]] = []
        self.seen: list[int] = []  # The tokens in the session's cache.

    def next_token(self, tokens: list[int]) -> int:
        logits = self.session(input_ids=[tokens])[0, -1]
        self.seen += tokens
        if self.temperature:  # The greatest after Gumbel noise is a sample of the softmax.
            logits = logits + self.temperature * self.random.gumbel(size=len(logits))
        return int(logits.argmax())

    def reply(self, text: str) -> None:
        messages = [*self.messages, {"role": "user", "content": text}]
        prompt = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
        # Only what is new is read. A template may reword earlier turns, so compare the tokens.
        pairs = zip(self.seen, prompt[:-1], strict=False)
        kept = next((n for n, (a, b) in enumerate(pairs) if a != b), len(prompt) - 1)
        del self.seen[kept:]
        self.session.truncate(len(self.seen))
        streamer = TextStreamer(self.tokenizer, skip_special_tokens=True)
        new, answer = prompt[len(self.seen) :], []
        while len(answer) < self.limit:
            if (token := self.next_token(new)) == self.tokenizer.eos_token_id:
                break
            answer += (new := [token])
            streamer.put(np.array(new))
        streamer.end()
        self.messages = [*messages, {"role": "assistant", "content": self.tokenizer.decode(answer)}]


def main() -> None:
    parser = argparse.ArgumentParser(description="Talk with a language model.")
    parser.add_argument("model", type=Path, help="a .gguf or .onnx file, or OWNER/NAME/FILE.gguf")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--limit", type=int, default=512, help="the most tokens in a reply")
    given = parser.parse_args()
    path, parts = given.model, given.model.parts
    if len(parts) > 2 and not Path(parts[0]).exists():
        path = Path(hf_hub_download("/".join(parts[:2]), "/".join(parts[2:])))
    try:
        chat = Chat(path, given.temperature, given.limit)
        with suppress(EOFError, KeyboardInterrupt):
            while True:
                chat.reply(input("> "))
    except st.Error as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
