"""Each way to turn texts into mean-pooled vectors. Conversion happens beforehand and is not timed."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from .harness import THREADS


def convert(name, folder, calibration):
    """Writes the model in each peer's own format."""
    import ctranslate2
    import nncf
    import openvino
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers import optimizer
    from transformers import AutoModel, AutoTokenizer

    class States(torch.nn.Module):
        def __init__(self, attention):
            super().__init__()
            self.model = AutoModel.from_pretrained(name, attn_implementation=attention)

        def forward(self, ids, mask):
            added = (1 - mask[:, None, None].float()) * -10_000  # the classic form, which the peers' fusions know
            return self.model(ids, attention_mask=added).last_hidden_state

    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    example = tuple(
        tokenizer(["a b c", "d"], padding=True, return_tensors="pt")[key] for key in ("input_ids", "attention_mask")
    )
    model = openvino.convert_model(States("sdpa").eval(), example_input=example, input=[[-1, -1], [-1, -1]])
    openvino.save_model(model, folder / "openvino.xml", compress_to_fp16=False)
    samples = [tokenizer([text], truncation=True, max_length=128, return_tensors="np") for text in calibration]
    dataset = nncf.Dataset([[one["input_ids"], one["attention_mask"]] for one in samples])
    quantised = nncf.quantize(model, dataset, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(samples))
    openvino.save_model(quantised, folder / "openvino-int8.xml", compress_to_fp16=False)

    axes, plain = {0: "batch", 1: "length"}, str(folder / "plain.onnx")
    torch.onnx.export(
        States("eager").eval(), example, plain, input_names=["ids", "mask"], output_names=["states"],
        dynamic_axes={"ids": axes, "mask": axes, "states": axes}, opset_version=17, dynamo=False,
    )  # fmt: skip
    optimizer.optimize_model(plain, "bert").save_model_to_file(str(folder / "fused.onnx"))
    options = {"DefaultTensorType": 1}
    quantize_dynamic(
        folder / "fused.onnx", folder / "int8.onnx", per_channel=True, reduce_range=True, extra_options=options
    )
    ctranslate2.converters.TransformersConverter(name).convert(str(folder / "ct2"), quantization="int8", force=True)
    (folder / "done").touch()


def ours(name, precision):
    import selftaught

    model = selftaught.load(name, precision=precision, device="cpu")
    return lambda texts, setting: (
        one_by_one(model.embed, texts) if setting == "single" else model.embed(texts, truncate=True)
    )


def one_by_one(embed, texts):
    return np.concatenate([embed([text]) for text in texts])


def sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    return lambda texts, size: (
        one_by_one(model.encode, texts) if size == "single" else model.encode(texts, batch_size=size)
    )


def batched(folder, window, engine):
    """Feeds an engine as well as we know how: sorted by length, to a token budget, on one stream or on several.

    A setting is "single", or (streams, tokens a batch). `engine(streams)` gives a function (ids, mask) → states.
    """
    from tokenizers import Tokenizer

    tokenizer, engine, pool = (
        Tokenizer.from_file(str(folder / "tokenizer.json")),
        cache(engine),
        ThreadPoolExecutor(THREADS),
    )
    tokenizer.no_padding()
    tokenizer.enable_truncation(window)

    def embed(texts, streams=1, budget=0):
        sequences, batches, run = [one.ids for one in tokenizer.encode_batch_fast(texts)], [[]], engine(streams)
        for row in sorted(range(len(texts)), key=lambda row: -len(sequences[row])):
            if batches[-1] and (len(batches[-1]) + 1) * len(sequences[batches[-1][0]]) > budget:
                batches.append([])
            batches[-1].append(row)

        def pooled(rows):
            lengths = np.array([len(sequences[row]) for row in rows])
            mask = np.arange(lengths[0]) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([sequences[row] for row in rows])
            return ((mask / lengths[:, None]).astype(np.float32)[:, None] @ run(ids, mask.astype(np.int64)))[:, 0]

        vectors = np.concatenate(list((pool.map if streams > 1 else map)(pooled, batches)))
        return vectors[np.argsort(np.concatenate(batches))]

    return lambda texts, setting: one_by_one(embed, texts) if setting == "single" else embed(texts, *setting)


def openvino(folder, window, file):
    """At its default precision, which is bf16 on a CPU that has it."""
    import threading

    import openvino

    def engine(streams):
        options = {"PERFORMANCE_HINT": "THROUGHPUT" if streams > 1 else "LATENCY", "NUM_STREAMS": str(streams)}
        model, own = openvino.Core().compile_model(folder / file, "CPU", options), threading.local()

        def run(ids, mask):
            if not hasattr(own, "request"):
                own.request = model.create_infer_request()
            if streams == 1:
                return own.request.infer([ids, mask], share_outputs=True)[0]
            own.request.start_async([ids, mask])
            own.request.wait()
            return own.request.get_output_tensor().data

        return run

    return batched(folder, window, engine)


def onnx_runtime(folder, window, file):
    import onnxruntime

    def engine(streams):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS // streams
        session = onnxruntime.InferenceSession(folder / file, options)
        return lambda ids, mask: session.run(None, {"ids": ids, "mask": mask})[0]

    return batched(folder, window, engine)


def ctranslate2(folder, window):
    import ctranslate2

    def engine(streams):
        model = ctranslate2.Encoder(str(folder / "ct2"), inter_threads=streams, intra_threads=THREADS // streams)

        def run(ids, mask):
            sequences = [row[:length] for row, length in zip(ids.tolist(), mask.sum(1), strict=True)]
            return np.nan_to_num(np.array(model.forward_batch(sequences).last_hidden_state), copy=False)

        return run

    return batched(folder, window, engine)
