"""Watches programs that we did not write. None may crash, change its output or give a false alarm.

python others.py LEAKGATE [NAME...]

The servers listen on loopback, and each load is bounded in count or in time.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from judge import PYTHON, watch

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


def client(command: str) -> Callable[[int], None]:
    def load(port: int) -> None:
        words = command.format(port=port).split()
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL, timeout=120)

    return load


WRK = client("wrk -t1 -c8 -d8s http://127.0.0.1:{port}/")
SERVERS = {
    "redis": (
        "redis-server --bind 127.0.0.1 --port {port} --loglevel warning",
        client("redis-benchmark -h 127.0.0.1 -p {port} -n 200000 -r 10000 -d 200 -t set,get,incr"),
    ),
    "nginx": ("sh nginx.sh {port}", WRK),
    "node": ("node server.js {port}", WRK),
    "http.server": (f"{PYTHON} -m http.server -b 127.0.0.1 {{port}}", WRK),
}
COMMANDS = {
    "g++": "g++ -O2 -S -o - big.cpp",
    "sqlite": "sqlite3 -init rows.sql rows.db .quit",
    "perl": "perl count.pl",
    "java": "java -Xmx256m Hash.java",
    "xz": f"xz -T2 -6 -c {os.path.realpath(PYTHON)}",
    "tabnanny": f"{PYTHON} -m tabnanny -v {sysconfig.get_path('stdlib')}/asyncio "
    f"{sysconfig.get_path('stdlib')}/idlelib {sysconfig.get_path('stdlib')}/encodings",
    "pytest": f"{PYTHON} -m pytest -p no:cacheprovider -qq --tb=no -rN -W ignore "
    "--pyargs numpy.polynomial numpy.ma numpy.fft numpy.matrixlib",
}


def is_report(finding: dict[str, Any]) -> bool:
    return any("_pytest/" in (frame["file"] or "") for frame in finding["origins"][0]["frames"][:1])


def run(leakgate: str, name: str, folder: Path) -> bool:
    command, load = SERVERS.get(name) or (COMMANDS[name], None)
    options = {"cwd": folder, "stderr": subprocess.DEVNULL, "errors": "replace"}
    code, report, output = watch(leakgate, command, load, **options)
    is_same = True
    if not load:
        (folder / "rows.db").unlink(missing_ok=True)
        bare = subprocess.run(command.split(), stdout=subprocess.PIPE, text=True, **options)
        is_same = output == bare.stdout
    print(f"{name}: exit {code}, {'' if is_same else 'OTHER OUTPUT, '}{report['conclusion']}")
    for it in report["findings"]:
        places = [frame["function"] for origin in it["origins"][:1] for frame in origin["frames"]]
        print(f"    {it['message']}; {it['cause']}, by {it['holder']}, from {places[:4]}")
    print(*(f"    note: {note}\n" for note in report["notes"][:4]), sep="", end="", flush=True)
    # pytest keeps a report of each test until it exits.
    return is_same and (code == 0 or (name == "pytest" and all(map(is_report, report["findings"]))))


def main(leakgate: str, *names: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        results = [run(leakgate, name, Path(folder)) for name in names or SERVERS | COMMANDS]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
