"""An ordinary Hugging Face fine-tune. Its BERT is tiny and its reviews are made up: no download."""

import argparse
import random

from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

parser = argparse.ArgumentParser()
parser.add_argument("--learning_rate", type=float, default=3e-3)
parser.add_argument("--hidden", type=int, default=32)
parser.add_argument("--epochs", type=int, default=4)
args = parser.parse_args()

PRAISE, BLAME = ["good", "fine", "moving", "clever"], ["bad", "dull", "slow", "silly"]
WORDS = ["[PAD]", "[CLS]", *PRAISE, *BLAME]


def review():
    words = random.choices(PRAISE + BLAME, k=7)
    is_positive = sum(word in PRAISE for word in words) > 3
    return {"input_ids": [WORDS.index(w) for w in ["[CLS]", *words]], "label": int(is_positive)}


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(axis=1) == prediction.label_ids).mean()}


set_seed(0)
config = BertConfig(
    vocab_size=len(WORDS),
    hidden_size=args.hidden,
    intermediate_size=2 * args.hidden,
    num_hidden_layers=1,
    num_attention_heads=2,
)
trainer = Trainer(
    BertForSequenceClassification(config),
    TrainingArguments(
        output_dir="sentiment",
        learning_rate=args.learning_rate,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=128,
        eval_strategy="epoch",
        save_strategy="no",
        logging_steps=8,
        report_to="none",
    ),
    train_dataset=[review() for _ in range(512)],
    eval_dataset=[review() for _ in range(128)],
    compute_metrics=accuracy,
)
trainer.train()
trainer.save_model()
print(f"Validation accuracy {trainer.evaluate()['eval_accuracy']:.4f}")
