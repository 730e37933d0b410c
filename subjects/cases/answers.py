"""What `leakgate.check` must say of each case here. `ci/cases` runs it.

python answers.py CASE.py bad|good LIBRARIES
"""

import os
import resource
import runpy
import sys
import time

import leakgate

MIB = 1 << 20


def growth(step, **options):
    report = checked(step, **options)
    assert report.findings and report.findings[0].kind == "growth"
    return report.findings[0], str(report)


def checked(step, **options):
    started = time.perf_counter()
    report = leakgate.check(step, **options)
    print(f"{report}\n{report.passes} passes in {time.perf_counter() - started:.1f} s")
    return report


def polars_21732(step):
    finding, text = growth(step)
    assert finding.cause == "untracked" and "polars" in text.split("made")[-1]
    assert finding.file.endswith("polars-21732.py") and finding.line > step.__code__.co_firstlineno


def lightgbm_6314(step):
    finding, text = growth(step)
    assert 0.75 < finding.bytes_per_pass / 34_600 < 1.25 and "Arrow" in text


def pytorch_5902(step):
    finding, text = growth(step)
    assert finding.cause == "copy-on-write" and "NumPy array" in text


def pytorch_41486(step):
    report = checked(step)
    assert [it.cause for it in report.findings[:2]] == ["fragmentation", "held"]
    assert report.findings[1].holder.endswith("totals")
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * MIB


def tokenizers_1539(step):
    report = checked(step)
    [warning] = report.warnings
    assert report.is_clean and "tokenizers" in warning and "tokenizers-1539.py" in warning
    assert 300 < float(warning.split(" settled ")[1].split()[0]) < 360


def torchmetrics_3294(step):
    _, text = growth(step)
    assert ".preds: list" in text and ".target: list" in text


def onnxruntime_22271(step):
    _, text = growth(step)
    assert "str of " in text and "onnxruntime_pybind11_state" in text
    assert "such as" not in text
    assert "such as 'request number " in growth(step, samples=True, passes=16)[1]


def numpy_30547(step):
    _, text = growth(step)
    assert "ndarray [" in text and "`diag`" in text


def pandas_40443(step):
    _, text = growth(step)
    assert "json" in text.split("made, each pass:")[1].splitlines()[2]


def pytorch_58109(step):
    _, text = growth(step)
    holders = [line for line in text.splitlines() if "held by:" in line]
    assert "_python_cu" in holders[0] and "concrete_type_store" in holders[1]
    assert all("% of it)" in line for line in holders)


def scikit_learn_34256(step):
    finding, text = growth(step, passes=16)
    assert 0.75 < finding.bytes_per_pass / 4800 < 1.25 and "liblinear" in text


def msgspec_379(step):
    finding, text = growth(step)
    assert "mpack_decode_list" in text and finding.chain == ("list of 24",)
    assert "end_pass" not in text


def scipy_23563(step):
    finding, text = growth(step)
    assert (finding.bytes_per_pass, finding.cause) == (96, "lost") and "`nnls`" in text


def h5py_2771(step):
    assert "__Pyx_DelItemInt_Fast" in growth(step, passes=512)[1]


def pydantic_8239(step):
    assert "SchemaValidator" in growth(step, passes=512)[1]


def aiohttp_9852(step):
    assert growth(step, passes=512)[0].holder.endswith("_build_middlewares")


def arrow_stream(step):
    assert "Arrow's memory pool" in growth(step)[1]


def varied_shapes(step):
    report = checked(step, passes=512)
    assert report.is_clean and "ONEDNN_PRIMITIVE_CACHE_CAPACITY" in str(report)


def small_beside_noise(step):
    assert growth(step, passes=16)[0].holder.endswith("predictions")


def storage_in_cycle(step):
    assert [it.kind for it in checked(step).findings] == ["late-release"]


def steady(step):
    assert checked(step).is_clean


if __name__ == "__main__":
    path, version, libraries = sys.argv[1:]
    print(f"== {path}, {version}", flush=True)
    sys.path.insert(0, libraries)
    name = os.path.basename(path).removesuffix(".py").replace("-", "_")
    (globals()[name] if version == "bad" else steady)(runpy.run_path(path)["step"])
