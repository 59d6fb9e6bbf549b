"""Language models: caches that grow, the task, and stepping through a text."""

import re

import numpy as np
import pytest
import yaml

import npuc
from npuc.errors import InputError
from tests.conftest import ROOT
from tests.firmware.projects import WITH_DRIVER, cmake, export, run_with_npu
from tests.text_models import Compiled, onnxruntime_outputs, saved

CONTEXT, WORDS = 6, 12
PAIRS = {"present": "past_key_values"}


def exported(folder, length="n", total="m"):
    """As Hugging Face exports a decoder, with one cache for keys and values alike."""
    text = f"""step (int64[b, s] input_ids, int64[b, {total}] attention_mask, int64[b, s] position_ids,
                     float[b, 2, {length}, 4] past_key_values) => (float[] logits, float[] present) {{
        word = Gather(words, input_ids)
        place = Gather(places, position_ids)
        x = Add(word, place)
        row = Reshape(x, heads)
        present = Concat<axis=2>(past_key_values, row)
        keys = Transpose<perm=[0, 1, 3, 2]>(present)
        scores = MatMul(row, keys)
        seen = Cast<to=9>(attention_mask)
        mask = Where(seen, zero, lowest)
        masked = Add(scores, mask)
        shares = Softmax(masked)
        mixed = MatMul(shares, present)
        flat = Reshape(mixed, one_row)
        logits = MatMul(flat, head)
    }}"""
    numbers = {
        "heads": [1, 2, 1, 4],
        "one_row": [1, 1, 8],
        "zero": np.float32(0),
        "lowest": np.float32(-3e38),
    }
    words = np.random.default_rng(1).normal(size=(WORDS, 8)).astype(np.float32)
    return saved(folder, text, words=words, places=(CONTEXT, 8), head=(8, WORDS), **numbers)


def text(count=4 * CONTEXT):
    tokens = np.random.default_rng(0).integers(0, WORDS, (count, 1))
    return {"input_ids": tokens, "position_ids": np.arange(count)[:, None] % CONTEXT}


def grown(model, data):
    """onnxruntime's logits, with a cache that really grows."""
    logits, outputs = [], {}
    for token, (position,) in zip(data["input_ids"], data["position_ids"], strict=True):
        past = outputs["present"] if position else np.zeros((1, 2, 0, 4), np.float32)
        feed = {"input_ids": token[None], "position_ids": np.array([[position]]), "past_key_values": past}
        outputs = onnxruntime_outputs(model, feed | {"attention_mask": np.ones((1, position + 1), int)})
        logits.append(outputs["logits"].ravel())
    return np.array(logits)


def perplexity(logits, data):
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    going_on = np.flatnonzero(data["position_ids"][1:, 0])
    return np.exp(-np.log(shares[going_on, data["input_ids"][going_on + 1, 0]]).mean())


@pytest.mark.parametrize("sizes", [(), (CONTEXT - 1, CONTEXT)], ids=["open", "fixed"])
def test_a_growing_cache_is_written_in_place_and_scored_by_its_task(tmp_path, sizes):
    expected = grown(exported(tmp_path), data := text())
    task = {"kind": "language_model", "gates": {"perplexity_ratio": 1.03}}
    built = Compiled(exported(tmp_path, *sizes), data, f"cache.context={CONTEXT}", state=PAIRS, task=task)
    assert [x["name"] for x in built.report["inputs"]] == ["input_ids", "position_ids"]
    assert [x for x in built.kernels if x != "npu"] == ["gather", "gather", "scatter"]
    assert built.sqnr_db("logits") > 27
    assert ("npuc's float graph" in built.report["reference"]) == bool(sizes)
    got = npuc.run(built.path, built.data)["logits"].reshape(expected.shape)
    np.testing.assert_allclose(got, expected, atol=0.2)
    scored = built.report["task"]
    assert scored["perplexity"] == pytest.approx(
        {"before": perplexity(expected, data), "after": perplexity(got, data)}, 1e-4
    )
    assert scored["next_token"]["after"] == np.mean(got.argmax(1) == expected.argmax(1))
    assert npuc.verify(built.path, built.model, built.data).report["passed"]


def test_init_pairs_past_with_present(tmp_path, npuc_cli):
    np.savez(tmp_path / "text.npz", **text())
    npuc_cli("init", exported(tmp_path), "--data", "text.npz")
    config = yaml.safe_load((tmp_path / "npuc.yaml").read_text())
    assert config["state"] == PAIRS and "input_shape" not in config
    npuc_cli(
        "compile", "--set", f"cache.context={CONTEXT}", "--set", "quantize.refine=off", "--target", "cpu"
    )


@pytest.mark.parametrize(
    ("sizes", "settings", "message"),
    [
        ((5, 6), {}, "set cache.context"),
        ((5, 6), {"cache": {"context": 9}}, "Set cache.context to 6"),
        ((), {"cache": {"context": 6, "position": "positions"}}, "Did you mean 'position_ids'"),
    ],
)
def test_refusals(tmp_path, sizes, settings, message):
    shapes = {"input_ids": [1, 1], "position_ids": [1, 1]}
    with pytest.raises(InputError, match=message):
        npuc.compile(
            exported(tmp_path, *sizes), state=PAIRS, input_shape=shapes, output=tmp_path / "m.npu", **settings
        )


def test_the_c_of_the_guide_tells_the_executors_tokens(tmp_path):
    built = Compiled(exported(tmp_path), text(), f"cache.context={CONTEXT}", state=PAIRS, precision="int8")
    folder = export(built.path.rename(tmp_path / "decoder.npu"), tmp_path / "c")
    (folder / "main.c").write_text(
        re.findall(r"```c\n(.*?)```", (ROOT / "docs/guide/decoders.md").read_text(), re.DOTALL)[-1]
    )
    session, tokens = npuc.load(tmp_path / "decoder.npu", engine="executor"), [1]
    for position in range(CONTEXT):
        tokens.append(session.run({"input_ids": tokens[-1], "position_ids": position})["logits"].argmax())
    status, told, _ = run_with_npu(cmake(folder, WITH_DRIVER) / "example")
    assert (status, told.split()) == (0, list(map(str, tokens[1:])))


@pytest.mark.parametrize(("target", "tables"), [("cortex-m55", 1.3), ("ethos-u85-256", 1.5)])
def test_a_tied_embedding_is_stored_once(tmp_path, target, tables):
    model = """g (int64[1, 1] token) => (float[1, 1, 256] logits) {
        x = Gather(table, token)
        mixed = MatMul(x, mix)
        head = Transpose(table)
        logits = MatMul(mixed, head)
    }"""
    data = {"token": np.arange(32)[:, None]}
    built = Compiled(saved(tmp_path, model, table=(256, 32), mix=(32, 32)), data, target=target)
    assert built.report["flash_bytes"] < tables * 256 * 32
    assert built.sqnr_db("logits") > 28
