"""Language models in GGUF files, the format of llama.cpp. It needs the `gguf` package."""

from saturant.frontends.gguf.loader import load

__all__ = ["load"]
