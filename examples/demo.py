"""The main job in three commands, on made-up reviews: python examples/demo.py [FOLDER] [MINUTES]"""

import csv
import subprocess
import sys
from pathlib import Path

from reviews import reviews


def selftaught(command):
    print(f"\n$ selftaught {command}", flush=True)
    subprocess.run([sys.executable, "-m", "selftaught", *command.split()], cwd=folder, check=True)


def write_table(name, header, rows):
    with (folder / name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/demo")
minutes = sys.argv[2] if len(sys.argv) > 2 else "1"
folder.mkdir(parents=True, exist_ok=True)
(folder / "reviews.txt").write_text("".join(f"{text}\n" for text, _ in reviews(20_000, seed=1)), "utf-8")
write_table("labelled.csv", ["review", "mood"], reviews(100, seed=2))
write_table("held_out.csv", ["review", "mood"], reviews(1000, seed=3))
write_table("new.csv", ["review"], [[text] for text, _ in reviews(6, seed=4)])
print(f"Wrote 20,000 unlabelled reviews, 100 labelled ones and 1,000 to score on to {folder}")

selftaught(f"train bert reviews.txt --minutes {minutes} --out base --overwrite")
selftaught("finetune base labelled.csv --valid held_out.csv --out mood --overwrite")
selftaught("predict mood new.csv --out answers.csv")
with (folder / "answers.csv").open(encoding="utf-8-sig", newline="") as answers:
    for row in csv.DictReader(answers):
        print(f"  {row['prediction']:4} {float(row['probability']):4.0%}  {row['review']}")
