"""Autoencoders, VAEs and GANs on images."""

import numpy as np

from .harness import table


def codes(data, rounds):
    from sklearn.decomposition import PCA
    from sklearn.neighbors import KNeighborsClassifier

    import selftaught

    train, test = (dict(np.load(data / f"mnist/{part}.npz")) for part in ("train", "test"))
    flat = [part["images"].reshape(-1, 784) / np.float32(255) for part in (train, test)]
    pca, wide = PCA(30).fit(flat[0]), selftaught.train("autoencoder", train, code_size=30, minutes=1)
    narrow = selftaught.train("autoencoder", train, code_size=2)
    neighbours = KNeighborsClassifier(5).fit(narrow.embed(train), train["labels"])
    chosen = np.random.default_rng(0).permutation(len(flat[0]))[:500]
    few = {name: array[chosen] for name, array in train.items()}
    bases = wide, selftaught.train("autoencoder", few, code_size=30, steps=1)
    tuned, scratch = (selftaught.finetune(base, few).evaluate(test)["accuracy"] for base in bases)
    rows = [
        [
            "squared error with 30 numbers",
            f"{wide.evaluate(test)['error']:.4f}",
            f"PCA: {np.square(pca.inverse_transform(pca.transform(flat[1])) - flat[1]).mean():.4f}",
        ],
        ["5 nearest neighbours on 2 numbers", f"{neighbours.score(narrow.embed(test), test['labels']):.1%}", ""],
        ["fine-tuned on 500 labels", f"{tuned:.1%}", f"not pretrained: {scratch:.1%}"],
    ]
    table("Autoencoders on MNIST", ["", "selftaught", "beside"], rows)


def likelihood(data, rounds):
    """Each pixel is drawn as 0 or 1 by its grey level, anew in each epoch, as in Burda et al."""
    import selftaught

    model = selftaught.train("vae", data / "mnist/train.npz", minutes=10)
    scores = model.evaluate(data / "mnist/test.npz", draws=64, quality=False)
    rows = [[f"{scores['elbo']:.1f}", f"{scores['log_likelihood']:.1f}", scores["active_units"]]]
    table("A VAE on binarised MNIST after 10 minutes", ["ELBO", "log-likelihood from 64 draws", "active units"], rows)


def faces(data, rounds):
    import selftaught

    rows = []
    for kind in ("gan", "vae"):
        scores = selftaught.train(kind, data / "lfw_faces/train.npz", minutes=5).evaluate(data / "lfw_faces/test.npz")
        rows.append(
            [kind, f"{scores['frechet_distance']:.0f}", f"{scores['precision']:.2f}", f"{scores['recall']:.2f}"]
        )
    table("LFW faces after 5 minutes", ["", "Fréchet distance", "precision", "recall"], rows)


def variety(data, rounds):
    """The distance from a sample to its nearest other, as a share of that among real images."""
    import selftaught

    rows = []
    for source in ("lfw_faces/train.npz", "orl_faces/faces.npz", "mnist/train.npz"):
        models = (selftaught.train("gan", data / source, minutes=0.5, seed=seed) for seed in range(3))
        rows.append([source, *(f"{model.record['held_out']['variety']:.2f}" for model in models)])
    table("A GAN's variety after half a minute", ["", "seed 0", "seed 1", "seed 2"], rows)
