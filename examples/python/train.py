import torch

model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
outputs = []

for _ in range(3000):
    output = model(torch.randn(64, 256))
    optimizer.zero_grad()
    output.square().mean().backward()
    optimizer.step()
    outputs.append(output[0].detach())
