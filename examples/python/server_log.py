import time

HISTORY = []


def handle(request):
    reply = request * 2000
    HISTORY.append(reply)
    return len(reply)


for number in range(2000):
    handle(f"request {number}")
    time.sleep(0.001)
