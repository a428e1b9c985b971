# runner train configs/examples/gcn.yaml data.path=FOLDER
# The folder holds papers.csv and citations.csv, such as those of Cora. gcn.py describes their columns.
plugins: [gcn.py]

data: citation_graph

model: gcn

optimizer:
  learning_rate: 0.01

training:
  epochs: 200   # of one step each

hooks:
  checkpoint: {every_epochs: 50}
