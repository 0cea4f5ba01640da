"""The main job in four commands, on made-up reviews: python examples/demo.py [FOLDER] [MINUTES]"""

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


def read_table(name):
    with (folder / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/demo")
minutes = sys.argv[2] if len(sys.argv) > 2 else "1"
folder.mkdir(parents=True, exist_ok=True)
pool = list(reviews(20_000, seed=1))
(folder / "reviews.txt").write_text("".join(f"{text}\n" for text, _ in pool), "utf-8")
write_table("held_out.csv", ["text", "label"], reviews(1000, seed=3))
write_table("new.csv", ["text"], [*([text] for text, _ in reviews(6, seed=4)), ["Where is the nearest station?"]])
print(f"Wrote 20,000 unlabelled reviews, and 1,000 labelled ones to score on, to {folder}")

selftaught(f"train bert reviews.txt --minutes {minutes} --out base --overwrite")
selftaught("suggest base reviews.txt -n 40 --out sheet.csv --overwrite")
filled = [(row["text"], row["row"], pool[int(row["row"]) - 1][1]) for row in read_table("sheet.csv")]
write_table("sheet.csv", ["text", "row", "label"], filled)
print("The demo filled in those 40 labels, as you would in a spreadsheet")
selftaught("finetune base sheet.csv --unlabelled reviews.txt --valid held_out.csv --out mood --minutes 1 --overwrite")
selftaught("predict mood new.csv --out answers.csv")
for row in read_table("answers.csv"):
    remark = "  (unfamiliar)" if row["unfamiliar"] == "True" else ""
    print(f"  {row['prediction']:4} {float(row['probability']):4.0%}  {row['text']}{remark}")
print(
    "\nOn your own text, also try a published model in place of `base`, and keep the one that scores higher:\n"
    "  English: sentence-transformers/all-MiniLM-L6-v2\n"
    "  Korean and others: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
)
