"""Time the first steps of SetFit. Arguments: TRAIN.jsonl.gz and how many steps."""

import gzip
import json
import math
import sys
import tempfile
import time

import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

torch.set_num_threads(1)
with gzip.open(sys.argv[1], "rt", encoding="utf-8") as file:
    records = [json.loads(line) for line in file]
data = Dataset.from_dict({"text": [row["text"] for row in records], "label": [row["intent"] for row in records]})
model, steps = SetFitModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), int(sys.argv[2])
with tempfile.TemporaryDirectory() as folder:
    # The paper's 20 pairs of each kind for an example. The library's default is every pair, which is 18 times as many.
    arguments = TrainingArguments(folder, num_iterations=20, max_steps=steps, report_to="none", save_strategy="no")
    trainer, start = Trainer(model=model, args=arguments, train_dataset=data), time.process_time()
    trainer.train_embeddings(list(data["text"]), list(data["label"]))
print(json.dumps({"seconds": time.process_time() - start, "steps": steps, "of": math.ceil(40 * len(records) / 16)}))
