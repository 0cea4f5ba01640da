"""Writes made-up files for the manual's commands into the current folder. It replaces none."""

import csv
import random
import runpy
from pathlib import Path

from PIL import Image, ImageDraw

reviews = runpy.run_path(str(Path(__file__).with_name("reviews.py")))["reviews"]
NUMBERS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
PRICES = {"mug": 10, "lamp": 45, "tent": 120}


def write_lines(name, lines):
    with Path(name).open("x", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_table(name, header, rows):
    with Path(name).open("x", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t" if name.endswith("tsv") else ",").writerows([header, *rows])


def write_files(scale=1.0):
    chance = random.Random(0)
    write_lines("reviews.txt", [text for text, _ in reviews(int(5000 * scale), 1)])
    write_table("labelled.csv", ["review", "mood"], reviews(max(int(200 * scale), 30), 2))
    write_lines(
        "classes.txt", ["good\texcellent sturdy lovely 훌륭해요 튼튼해요", "bad\tawful flimsy ugly 형편없어요 허술해요"]
    )
    write_table("new.csv", ["review"], [row[:1] for row in reviews(10, 3)])
    counted = [chance.sample(list(NUMBERS), chance.randint(2, 4)) for _ in range(int(2000 * scale))]
    pairs = [(" ".join(one), " ".join(map(NUMBERS.get, one))) for one in counted]
    write_table("pairs.tsv", ["en", "de"], pairs[10:])
    write_table("test.tsv", ["en", "de"], pairs[:10])
    for name, side, part in [("train.en", 0, pairs[10:]), ("train.de", 1, pairs[10:]), ("new.txt", 0, pairs[:10])]:
        write_lines(name, [pair[side] for pair in part])
    items = chance.choices(list(PRICES), k=int(2000 * scale))
    prices = [
        round(PRICES[item] * chance.uniform(0.9, 1.1) * (3 if chance.random() < 0.01 else 1), 2) for item in items
    ]
    counts = chance.choices([1, 2, 3, ""], k=len(items))
    write_table("sales.csv", ["item", "price", "count"], zip(items, prices, counts, strict=True))
    for shape in ("ellipse", "rectangle"):
        Path("photos", shape).mkdir(parents=True)
        for number in range(int(300 * scale)):
            image, (left, top) = Image.new("RGB", (24, 24), "white"), chance.choices(range(2, 10), k=2)
            getattr(ImageDraw.Draw(image), shape)(
                (left, top, left + 12, top + 12), f"hsl({chance.randrange(360)}, 70%, 45%)"
            )
            image.save(f"photos/{shape}/{number}.png")


if __name__ == "__main__":
    write_files()
