"""An ordinary Lightning script, with its default logger and checkpoints."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

EPOCHS = 15
LR = 0.01


class Classifier(lightning.LightningModule):
    def __init__(self, lr, hidden=128):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_acc", (self.layers(batch[0]).argmax(dim=1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


lightning.seed_everything(0)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
training, validation = random_split(TensorDataset(images.float() / 16, labels), [0.8, 0.2])

trainer = lightning.Trainer(max_epochs=EPOCHS, log_every_n_steps=10, enable_progress_bar=False)
trainer.fit(Classifier(LR), DataLoader(training, 64, shuffle=True), DataLoader(validation, 512))
print(f"Validation accuracy {trainer.callback_metrics['val_acc']:.4f}")
