"""For `gunicorn --workers 2 workers:app`. It keeps each response, unless FIXED is set."""

import os

from flask import Flask, request

app = Flask(__name__)
AUDIT = []


@app.get("/embed")
def render():
    page = "".join(f"<li>{request.args['text']} {row}</li>" for row in range(1000))
    if not os.environ.get("FIXED"):
        AUDIT.append(page)
    return page
