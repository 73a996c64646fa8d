"""Reads from a tokenizer's chat template how to put a question, and how an answer ends."""

from __future__ import annotations

from typing import Any

_QUESTION, _ANSWER = "\ue000", "a1"


def _rendered(tokenizer: Any, *messages: str) -> str:
    """Returns a chat as text. After a question alone, it is the model's turn to answer."""
    roles = ("user", "assistant")
    chat = [{"role": role, "content": text} for role, text in zip(roles, messages, strict=False)]
    # Some templates, such as Qwen's, would otherwise have the model think aloud and not move.
    return tokenizer.apply_chat_template(
        chat, tokenize=False, add_generation_prompt=len(chat) == 1, enable_thinking=False
    )


def frame(tokenizer: Any) -> list[str]:
    """Returns the text that goes before a question, and the text between it and the answer."""
    if not tokenizer.chat_template:
        return [tokenizer.bos_token or "", "\n"]
    parts = _rendered(tokenizer, _QUESTION).split(_QUESTION)
    if len(parts) != 2:
        raise ValueError("its chat template does not show a user's message exactly once")
    return parts


def end_of_turn(tokenizer: Any) -> int:
    """Returns the token that ends an answer.

    That is the first marker, such as `<end_of_turn>`, that the chat template puts after an answer.
    With no marker it is the next token there, and with nothing there it is the end of the text.
    """
    if not tokenizer.chat_template:
        return tokenizer.eos_token_id
    text, backend = _rendered(tokenizer, _QUESTION, _ANSWER), tokenizer.backend_tokenizer
    _, answered, tail = text.partition(_QUESTION)[2].partition(_ANSWER)
    # With the answer in front, since many tokenizers add a space at the start of a text.
    encoded = backend.encode(answered + tail, add_special_tokens=False)
    spans = zip(encoded.ids, encoded.offsets, strict=True)
    after = [token for token, (start, _) in spans if start >= len(answered)]
    added = backend.get_added_tokens_decoder()
    markers = [token for token in after if token in added and added[token].content.strip()]
    return (markers or after or [tokenizer.eos_token_id])[0]
