"""Xenova/all-MiniLM-L6-v2, exactly as published, and sentences to embed with it."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 32
SENTENCES = (
    "Hello.",
    "The cat sat on the windowsill.",
    "A kitten is resting by the window.",
    "How many multipliers fit on this chip?",
    "Interest rates rose by half a point in March.",
    "She planted tomatoes, beans and basil along the south wall.",
    "Error 404: the page that you asked for was not found!",
    "Wir fahren morgen früh mit dem Zug nach München.",
    "Although the storm had closed the pass for three days, the driver set out at dawn with a "
    "full load of timber, two spare tyres, a flask of tea and no intention of turning back.",
    "A half-precision number has one sign bit, five exponent bits and ten fraction bits, so it "
    "reaches only 65504, and anything larger than that becomes infinity without a word of warning.",
)
"""The last two fill all 32 tokens; the others are padded."""


def model_path() -> Path:
    return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def tokenize(sentence: str) -> dict[str, NDArray[np.int64]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    *body, end = tokenizer.encode(sentence, padding=None, truncation=None).ids
    tokens = [*body[: TOKENS - 1], end]
    ids, mask = np.zeros((2, 1, TOKENS), np.int64)
    ids[0, : len(tokens)], mask[0, : len(tokens)] = tokens, 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def embedding(hidden: ArrayLike, mask: NDArray[np.int64]) -> NDArray[np.float64]:
    """The mean over the real tokens, as sentence-transformers takes it."""
    return np.asarray(np.asarray(hidden, np.float64)[mask == 1].mean(axis=0))
