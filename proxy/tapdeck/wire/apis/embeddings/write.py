"""Writes vectors in the shape that each endpoint for embeddings answers with."""

import base64
import struct

from tapdeck.wire.apis.writer import Embed
from tapdeck.wire.lenient import Object, as_count, as_object, as_objects, as_text, dumps
from tapdeck.wire.model import Prompt


def write_embeddings(path: str, prompt: Prompt, embed: Embed) -> Object:
    fields = prompt.parameters
    if path.endswith(("embedContent", "EmbedContents")):
        found = [
            _google(request, embed) for request in as_objects(fields.get("requests")) or [fields]
        ]
        return {"embeddings": found} if "requests" in fields else {"embedding": found[0]}
    inputs = fields.get("input", fields.get("prompt", ""))
    several = type(inputs) is list and not any(type(item) is int for item in inputs)
    texts = [as_text(item) or dumps(item) for item in (inputs if several else [inputs])]
    embedded = [embed(text, as_count(fields.get("dimensions"))) for text in texts]
    vectors, tokens = [vector for vector, _ in embedded], sum(count for _, count in embedded)
    if path.endswith("/api/embed"):
        return {"model": prompt.model, "embeddings": vectors, "prompt_eval_count": tokens}
    if "prompt" in fields:  # Ollama's older endpoint
        return {"embedding": vectors[0] if vectors else []}
    packed = fields.get("encoding_format") == "base64"
    data = [
        {"object": "embedding", "index": index, "embedding": _packed(vector) if packed else vector}
        for index, vector in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": prompt.model, "usage": usage}


def _google(request: Object, embed: Embed) -> Object:
    parts = as_objects(as_object(request.get("content")).get("parts"))
    text = " ".join(as_text(part.get("text")) for part in parts)
    return {"values": embed(text, as_count(request.get("outputDimensionality")))[0]}


def _packed(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
