"""Probe every layer of a language model on its raw hidden states, and plot selectivity by layer.

A probe may score well because it memorises words. So each task has a control, in which every
distinct word has a random class. Selectivity is the task's accuracy less the control's (Hewitt and
Liang, 2019). The word classes here come from the lists below, and ignore a word's context.
"""

import argparse
import re
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from matplotlib.figure import Figure

import jax_linclass as lc

WORD_CLASSES = {
    "determiner": "a an the this these those each every any some no all both",
    "preposition": "of in to for with by on as at from into between after before within without",
    "conjunction": "and or but if when that because while unless since whether",
    "auxiliary": "is are was were be been has have had do does can may must will should would",
    "pronoun": "it its they them their which who you we he she i",
    "punctuation": ". , : ; ( ) ? !",
}
TASKS = {"this word": 0, "the previous word": -1, "the next word": 1}  # whose class is asked for
PENALTIES = np.logspace(0, -3, 4)
WORDS_IN_A_PASSAGE = 64


def passages_of(text: str, count: int) -> list[list[str]]:
    """Different stretches of prose, in a random order."""
    paragraphs = dict.fromkeys(" ".join(part.split()) for part in text.split("\n\n"))
    prose = " ".join(part for part in paragraphs if len(part) > 200 and part[0].isupper())
    words, size = re.findall(r"\w+|[.,:;()?!]", prose), WORDS_IN_A_PASSAGE
    if len(words) < count * size:
        raise SystemExit(f"The text has prose for {len(words) // size} passages, not {count}.")
    starts = size * np.random.default_rng(0).permutation(len(words) // size)[:count]
    return [words[start : start + size] for start in starts]


def hidden_states(name: str, passages: list[list[str]]) -> np.ndarray:
    """(layers, passages, words, d), at each word's last token. Layer 0 is the embeddings."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    model, states = AutoModel.from_pretrained(name).eval(), []
    for words in passages:
        tokens = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        last = [tokens.word_to_tokens(word).end - 1 for word in range(len(words))]
        with torch.no_grad():
            layers = model(**tokens, output_hidden_states=True).hidden_states
        states.append(torch.cat(layers)[:, last].float().numpy())
    return np.stack(states, axis=1)


def labels_of(passages: list[list[str]]) -> tuple[np.ndarray, np.ndarray]:
    """Each word's class and its control class, both (passages, words). The two are about equally
    common, since the control deals the same classes out to the words at random."""
    words, places, counts = np.unique(
        np.char.lower(passages), return_inverse=True, return_counts=True
    )
    lists = enumerate(WORD_CLASSES.values(), start=1)
    known = {word: number for number, listed in lists for word in listed.split()}
    classes = np.array([known.get(word, 0) for word in words])
    control = np.random.default_rng(0).choice(classes, len(words), p=counts / counts.sum())
    return classes[places], control[places]


def probe(x: np.ndarray, y: np.ndarray, control: np.ndarray) -> tuple[float, float]:
    """The test accuracy of both, at the penalty that suits the task. x is (passages, words, d)."""
    parts = np.array_split(np.arange(len(x)), 3)
    train, validation, test = ((x[p].reshape(-1, x.shape[-1]), y[p].ravel()) for p in parts)
    n_classes = len(WORD_CLASSES) + 1
    fits = lc.path(*train, l2=PENALTIES, n_classes=n_classes)
    best = lc.score(fits.params, *validation, "log_loss").argmin()
    memoriser = lc.fit(train[0], control[parts[0]].ravel(), PENALTIES[best], n_classes=n_classes)
    return (
        lc.score(fits.params, *test)[best],
        lc.score(memoriser.params, test[0], control[parts[2]].ravel()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub's name or a folder")
    parser.add_argument("--text", type=Path, help="English prose; by default, Python's own help")
    parser.add_argument("--passages", type=int, default=96)
    parser.add_argument("--plot", type=Path, default=Path("probe_layers.png"))
    options = parser.parse_args()
    text = options.text.read_text("utf-8") if options.text else "\n\n".join(topics.values())
    passages = passages_of(text, options.passages)
    states, labels = hidden_states(options.model, passages)[:, :, 1:-1], labels_of(passages)

    figure, start = Figure(figsize=(11, 3.8), layout="constrained"), time.perf_counter()
    left, right = figure.subplots(1, 2)
    for name, shift in TASKS.items():
        y, control = (np.roll(label, -shift, axis=1)[:, 1:-1] for label in labels)
        accuracy, memorised = np.array([probe(layer, y, control) for layer in states]).T
        print(f"{name}: selectivity by layer is", (accuracy - memorised).round(2), flush=True)
        (line,) = left.plot(accuracy, marker="o", label=name)
        left.plot(memorised, linestyle=":", color=line.get_color())
        right.plot(accuracy - memorised, marker="o", label=name)
    n_fits = len(TASKS) * len(states) * (len(PENALTIES) + 1)
    print(f"{n_fits} proved fits in {time.perf_counter() - start:.0f} s")
    left.set(xlabel="layer", ylabel="test accuracy", title="Tasks, and their controls (dotted)")
    right.set(xlabel="layer", ylabel="task - control", title="Selectivity")
    figure.legend(handles=right.lines, title="the class of", loc="outside right center")
    figure.suptitle(options.model, parse_math=False)
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
