"""A Hydra app that learns handwritten digits. Try: model=big optim.lr=0.003, or --multirun."""

import hydra
import torch
from omegaconf import DictConfig
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch.utils.tensorboard import SummaryWriter


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg: DictConfig) -> float:
    torch.manual_seed(cfg.seed)
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images.astype("float32") / 16, labels, random_state=0)
    train_x, val_x, train_y, val_y = map(torch.tensor, parts)
    model = torch.nn.Sequential(
        torch.nn.Linear(64, cfg.model.width), torch.nn.ReLU(), torch.nn.Linear(cfg.model.width, 10)
    )
    optimizer = torch.optim.Adam(model.parameters(), cfg.optim.lr)
    folder = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
    with SummaryWriter(f"{folder}/tb") as writer:
        for epoch in range(cfg.epochs):
            for batch in torch.randperm(len(train_x)).split(cfg.optim.batch_size):
                loss = torch.nn.functional.cross_entropy(model(train_x[batch]), train_y[batch])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            accuracy = (model(val_x).argmax(1) == val_y).float().mean().item()
            writer.add_scalar("val/acc", accuracy, epoch)
    torch.save(model.state_dict(), f"{folder}/model.pt")
    print(f"accuracy {accuracy:.4f}")
    return accuracy


if __name__ == "__main__":
    main()
