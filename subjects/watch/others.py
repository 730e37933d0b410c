"""Watches programs that we did not write. None may crash, change its output or give a false alarm.

python others.py LEAKGATE [NAME...]

The servers listen on loopback, and each load is bounded in count or in time.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from judge import PYTHON, free_port, wait_for, watch

FILES = {
    "nginx.conf": """
        daemon off; worker_processes 2; pid nginx.pid; error_log stderr; events {}
        http { access_log off; gzip on; server { listen 127.0.0.1:PORT; return 200 hello; } }
    """,
    "server.js": """
        const rows = () => Array.from({length: 200}, (_, id) => ({id, name: `row ${id}`}));
        require("http").createServer((_, reply) => reply.end(JSON.stringify(rows())))
            .listen(process.argv[2], "127.0.0.1");
    """,
    "big.cpp": "#include <bits/stdc++.h>\n"
    'int main(int, char **a) { return std::regex_match(a[0], std::regex("a+")); }',
    "rows.sql": """
        create table t(id integer primary key, text); create index by_text on t(text);
        with recursive n(i) as (select 1 union all select i + 1 from n where i < 900000)
            insert into t select i, printf('%x', i * 2654435761 % 4294967296) from n;
        select count(distinct text) from t;
    """,
    "count.pl": """
        my %seen; $seen{join ",", map { $_ * $_ % 97 } $_ % 5000 .. $_ % 5000 + 20}++ for 1..900000;
        print scalar(keys %seen), "\\n";
    """,
    "Hash.java": """
        public class Hash { public static void main(String[] words) { long sum = 0;
            for (int i = 0; i < 150_000_000; i++) sum += Integer.toString(i).hashCode();
            System.out.println(sum); } }
    """,
    "nginx.sh": "sed s/PORT/$1/ nginx.conf >ready.conf && exec nginx -p . -e stderr -c ready.conf",
}


def ask(command: str, port: int) -> bytes:
    words = command.format(port=port).split()
    return subprocess.run(words, check=True, capture_output=True, timeout=120).stdout


WRK = (
    "wrk -t1 -c8 -d8s http://127.0.0.1:{port}/",
    "curl --silent --fail --noproxy * http://127.0.0.1:{port}/",
)
# Each has its command, its load, and a request whose reply is compared.
SERVERS = {
    "redis": (
        "redis-server --bind 127.0.0.1 --port {port} --loglevel warning",
        "redis-benchmark -h 127.0.0.1 -p {port} -n 200000 -r 10000 -d 200 -t set,get,incr",
        "redis-cli -h 127.0.0.1 -p {port} eval return(redis.sha1hex('text')) 0",
    ),
    "nginx": ("sh nginx.sh {port}", *WRK),
    "node": ("node server.js {port}", *WRK),
    "http.server": (f"{PYTHON} -m http.server -b 127.0.0.1 {{port}}", *WRK),
}
COMMANDS = {
    "g++": "g++ -O2 -S -o - big.cpp",
    "sqlite": "sqlite3 -init rows.sql rows.db .quit",
    "perl": "perl count.pl",
    "java": "java -Xmx256m Hash.java",
    "xz": f"xz -T2 -6 -c {os.path.realpath(PYTHON)}",
    "tabnanny": f"{PYTHON} -m tabnanny -v {sysconfig.get_path('purelib')}/torch",
    "pytest": f"{PYTHON} -m pytest -p no:cacheprovider -qq --tb=no -rN -W ignore "
    "--pyargs numpy.polynomial numpy.ma numpy.fft numpy.matrixlib",
}


def is_pytests(finding: dict[str, Any]) -> bool:
    """pytest holds it, and has made it, by itself or through the standard library."""
    files = (frame["file"] or "" for frame in finding["origins"][0]["frames"])
    maker = next((file for file in files if not file.startswith(sysconfig.get_path("stdlib"))), "")
    return maker.startswith("_pytest/") and (finding["holder"] or "").startswith("_pytest.")


def bare_reply(command: str, request: str, **options: Any) -> bytes:
    port = free_port()
    words = command.format(port=port).split()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, **options) as server:
        try:
            wait_for(port)
            return ask(request, port)
        finally:
            server.terminate()


def run(leakgate: str, name: str, folder: Path) -> bool:
    options = {"cwd": folder, "stderr": subprocess.DEVNULL, "errors": "replace"}
    if name in SERVERS:
        (command, load, request), replies = SERVERS[name], []
        code, report, _ = watch(
            leakgate,
            command,
            lambda port: replies.extend(ask(it, port) for it in (load, request)),
            **options,
        )
        is_same = replies[1] == bare_reply(command, request, **options) != b""
    else:
        code, report, output = watch(leakgate, COMMANDS[name], **options)
        (folder / "rows.db").unlink(missing_ok=True)
        bare = subprocess.run(COMMANDS[name].split(), stdout=subprocess.PIPE, text=True, **options)
        is_same = output == bare.stdout
    print(f"{name}: exit {code}, {'' if is_same else 'OTHER OUTPUT, '}{report['conclusion']}")
    for it in report["findings"]:
        places = [frame["function"] for origin in it["origins"][:1] for frame in origin["frames"]]
        print(f"    {it['message']}; {it['cause']}, by {it['holder']}, from {places[:4]}")
    print(*(f"    note: {note}\n" for note in report["notes"][:4]), sep="", end="", flush=True)
    # pytest keeps a report of each test until it exits.
    return is_same and (
        code == 0 or (name == "pytest" and all(map(is_pytests, report["findings"])))
    )


def main(leakgate: str, *names: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        results = [run(leakgate, name, Path(folder)) for name in names or SERVERS | COMMANDS]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
