import json

CALLS = ["json.dumps([1, 2], indent=2)", "json.loads('[1, 2]')"]
