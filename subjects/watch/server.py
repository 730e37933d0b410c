"""For `uvicorn server:app`. Each request leaves its hidden state in CACHE, unless FIXED is set."""

import os
import uuid

import torch
from fastapi import FastAPI
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()
app = FastAPI()
CACHE = {}


@app.get("/embed")
def embed(text: str):
    request = uuid.uuid4().hex
    with torch.inference_mode():
        hidden = model(**tokenizer(text, return_tensors="pt")).last_hidden_state
    if not os.environ.get("FIXED"):
        CACHE[request] = hidden
    return {"id": request, "norm": float(hidden.mean(1).norm())}
