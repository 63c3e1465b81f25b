"""Each function gives what the command gives."""

import json
import pickle
import xml.etree.ElementTree as ET
from pathlib import Path

import pandas
import pytest

import willfit
from conftest import command, flags, python, untimed, weights, write_rows

LOG = """  File "transformers/loss/loss_utils.py", line 55, in ForCausalLMLoss
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.91 GiB. GPU 0 has a total capacity of 23.65 GiB of \
which 1.20 GiB is free. Of the allocated memory 21.80 GiB is allocated by PyTorch, and 100.00 MiB is reserved by \
PyTorch but unallocated."""


def declares_all(record):
    return set(record) <= set(type(record).__annotations__)


def test_a_plan_is_the_commands():
    keywords = {"model": "llama-3.2-1b", "gpu": "rtx-4090", "host_memory": "16GiB", "quantize": "nf4"}
    plan = willfit.plan(**keywords)
    assert plan == command("plan", *flags(keywords))
    assert plan.fits and plan.parameters == 1_235_814_400 and plan.levers.offload == [] and plan.ranks is None
    assert declares_all(plan) and str(plan).startswith("Plan for rtx-4090")
    assert len(ET.fromstring(plan.memory_map()).findall(".//{*}rect")) > 100
    with pytest.raises(AttributeError, match="no field 'fit'"):
        plan.fit  # noqa: B018


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_run_is_the_commands_bit_for_bit(tiny, rows, device):
    tiny |= {"device": device, "eval_split": 0.25, "eval_every": 2, "lora_dropout": 0.1, "precision": "f32"}
    command("train", *flags(tiny), "--no-tune", "--data", write_rows("rows.jsonl", rows), "--out", "theirs")
    steps, validations = [], []
    run = willfit.train(
        **tiny, no_tune=True, data=rows, out="ours", on_step=steps.append, on_validation=validations.append
    )
    logged = [json.loads(line) for line in Path("theirs/metrics.jsonl").read_text().splitlines()]
    assert weights(run) == weights("theirs")
    assert untimed(steps) == untimed(run.metrics) == untimed(logged)
    assert validations == run.validations and [found.step for found in validations] == [0, 2, 4]
    assert validations[0].eval_loss == logged[0]["initial_eval_loss"] and steps[2].eval_loss is None
    assert all(map(declares_all, steps + validations))


def test_a_result_is_evaluated_asked_and_exported_as_by_the_command(tiny, rows):
    run = willfit.train(**tiny, data=rows, out="run", sample="say red")
    here = {"adapter": run.path, "device": "cpu", "max_tokens": 5}
    found = willfit.evaluate(**here, data=rows, metric="contains")
    assert found == command("eval", *flags(here), "--data", write_rows("rows.jsonl", rows), "--metric", "contains")
    assert declares_all(found) and found.answered_rows == 8 and "base" in str(found)

    expected = [command("chat", *flags(here), "--prompt", prompt) for prompt in ("say red", "and now say blue")]
    answers = willfit.generate(["say red", [{"role": "user", "content": "and now say blue"}]], **here)
    assert [{"text": each, "tokens": each.tokens, "finished": each.finished} for each in answers] == expected
    assert willfit.generate(rows[0]["messages"][:1], **here) == expected[0]["text"]
    assert willfit.generate([], **here) == [] and [sample.step for sample in run.samples] == [0, 4]

    exported = willfit.export(run, format="merged", out=Path("ours"), type="bf16")
    command("export", "run", "--format", "merged", "--out", "theirs", "--type", "bf16")
    assert Path("ours/model.safetensors").read_bytes() == Path("theirs/model.safetensors").read_bytes()
    assert declares_all(exported) and exported.type == "bf16"


def test_a_log_is_explained_from_text_a_file_or_an_exception():
    Path("my run.log").write_text(LOG)
    expected = command("explain", "my run.log", "--model", "llama-3.1-8b")
    for log in (LOG, "my run.log", Path("my run.log"), RuntimeError(LOG)):
        answer = willfit.explain(log, model="llama-3.1-8b")
        assert (answer.found, answer.cause) == (True, expected["cause"]) and declares_all(answer)
    with pytest.raises(willfit.BadInputError, match=r"missing\.log: it cannot be read"):
        willfit.explain("missing.log")


def test_runs_are_compared(tiny, rows):
    runs = [willfit.train(**tiny | {"lr": lr}, data=rows, out=f"lr-{lr}") for lr in (0.01, 0.02)]
    comparison = willfit.compare(*runs)
    assert comparison == command("compare", *[run.path for run in runs])
    assert willfit.compare(runs) == comparison
    with pytest.raises(willfit.BadInputError, match="Give a run as `adapter`"):
        willfit.evaluate(runs[0])
    assert comparison.differing == ["lr"] and comparison.runs[1].results.last_loss == runs[1].metrics[-1].loss


def test_keywords_override_a_file_and_can_turn_its_switches_off(tiny, rows):
    Path("job.toml").write_text("dora = true\nrslora = true\nrank = 2\nseed = 7\n")
    settings = willfit.train("job.toml", **tiny, data=rows, out="run", dora=False, seed=None).record.settings
    assert (settings.get("dora"), settings.rslora, settings.rank, settings.seed) == (None, True, 4, 7)
    with pytest.raises(willfit.BadInputError, match=r"rslora: the run in \S+run has it"):
        willfit.train(out="run", resume=True, rslora=False)


def test_a_run_that_does_not_fit_carries_its_plan_and_writes_nothing():
    with pytest.raises(willfit.DoesNotFitError, match="does not fit") as caught:
        willfit.train(
            model="llama-3.2-1b", random_weights=True, steps=1, device="cpu", memory="2GiB", offload="none", out="run"
        )
    plan = pickle.loads(pickle.dumps(caught.value)).plan
    assert not plan.fits and plan.shortfall_bytes > 0 and "quantize" in plan.suggestions[0].flags
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learning_rate": 1e-4}, "learning_rate: there is no such setting. Give `lr`"),
        ({"load_in_4bit": True}, 'Give quantize="nf4"'),
        ({"train_dataset": []}, "Give `data`"),
        ({"rnak": 4}, "The nearest is `rank`"),
        ({"rank": 4.5}, "rank: .* Give an int"),
        ({"lr": float("nan")}, "lr: "),
        ({"precision": "bf16"}, 'Give precision="mixed"'),
        ({"model": object()}, "model: .* Give its hub id or its folder"),
        ({"out": None}, "out: it is missing"),
        ({"out": 5}, "an argument cannot be read"),
        ({"on_step": [print]}, "on_step: it is of type list"),
        ({"batch": 0}, "`batch`: 0 is out of range"),
        ({"data": "no--such \x1b[2J.jsonl"}, r"no--such \\u\{1b\}\[2J.jsonl: "),
    ],
)
def test_bad_keywords_are_named(tiny, rows, keywords, message):
    with pytest.raises(willfit.BadInputError, match=message):
        willfit.train(**{**tiny, "data": rows, "out": "run", **keywords})
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "prompts",
    [
        5,
        [5],
        pandas.DataFrame({"prompt": ["a"]}),
        {"role": "user"},
        [{"role": "tool", "content": "x"}],
        [[]],
        [{"role": "assistant", "content": ""}],
    ],
)
def test_bad_prompts_are_refused(model, prompts):
    with pytest.raises(willfit.BadInputError, match="prompt"):
        willfit.generate(prompts, model=model)


def test_a_keyword_with_no_effect_is_warned_of_at_the_callers_line(model, rows):
    with pytest.warns(willfit.WillfitWarning, match="`lr` has no effect") as caught:
        willfit.evaluate(model=model, data=rows, device="cpu", lr=0.1)
    assert caught[0].filename == __file__


def test_a_fork_is_refused_and_does_not_hang(model, rows):
    call = f"willfit.plan(model={str(model)!r}, data={rows}, quiet=True)"
    script = f"import os, willfit\n{call}\nif os.fork(): os.wait()\nelse: {call}"
    assert 'get_context("spawn")' in python("-c", script).stderr


def test_the_package_brings_the_command(model):
    words = ["plan", "--model", model, "--gpu", "rtx-4090", "--host-memory", "8GiB"]
    assert json.loads(python("-m", "willfit", *words, "--json").stdout) == command(*words)
    refused = python("-m", "willfit", "train", "--learning-rate", "1")
    assert refused.returncode == 2 and "Give --lr" in refused.stderr
    assert "--public" in python("-m", "willfit", "help", "publish").stdout


def test_a_split_of_rows_from_memory_is_not_taken_for_all_of_them(tiny, rows):
    run = willfit.train(**tiny, data=rows, eval_split=0.25, out="run")
    with pytest.raises(willfit.BadInputError, match="give it only held-out rows"):
        willfit.evaluate(adapter=run, device="cpu")
    with pytest.warns(willfit.WillfitWarning, match="takes all of `data`"):
        found = willfit.evaluate(adapter=run, device="cpu", data=rows, eval_split=0.25)
    assert found == willfit.evaluate(adapter=run, device="cpu", data=rows)
