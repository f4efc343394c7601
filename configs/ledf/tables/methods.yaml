# LEDF and its rivals as values of `preset.method`. The first five go with any backbone. Where a
# method's authors released settings for a dataset, those are used.
presets:
  method:
    alone: {gnn.head: node}
    ledf: {gnn.head: ledf}
    borf: {gnn.head: node, rewire.method: borf}
    comfy: {gnn.head: node, rewire.method: comfy}
    agmixup: {gnn.head: node, agmixup.enable: True}
    jknet: {gnn.head: node, model.type: jknet}
    gcnii: {gnn.head: node, model.type: gcnii}
    ndls: {gnn.head: node, model.type: ndls}
    h2gcn: {gnn.head: node, model.type: h2gcn}
lookup:
  - match: [model.type]
    set: [gnn.act, gnn.att_heads]
    rows:
      - [gat, elu, 8]
  - match: [model.type]
    set: [gnn.layers_mp, gnn.dim_inner, backbone.input_dropout, optim.base_lr]
    rows:
      - [jknet, 4, any, any, any]
      - [gcnii, 16, 64, any, any]
      - [ndls, any, 64, any, 0.1]
      - [h2gcn, any, 64, 0.0, any]
  - match: [model.type]
    set: [optim.max_epoch, train.patience]
    rows:
      - [gcnii, 1500, 100]
  - match: [model.type, dataset.name]
    set: [gnn.layers_mp, gnn.dim_inner, gcnii.theta, gcnii.weight_decay, gnn.dropout, backbone.input_dropout]
    rows:
      - [gcnii, Cora, 64, 64, 0.5, 0.01, 0.6, 0.6]
      - [gcnii, CiteSeer, 32, 256, 0.6, 0.01, 0.7, 0.7]
      - [gcnii, PubMed, 16, 256, 0.4, 5.0e-4, 0.5, 0.5]
  - match: [preset.method, dataset.name]
    set: [borf.rounds, borf.add, borf.remove]
    rows:
      - [borf, Texas, 3, 30, 10]
      - [borf, Cornell, 2, 20, 30]
      - [borf, Wisconsin, 2, 30, 20]
      - [borf, Chameleon, 3, 20, 20]
  - match: [preset.method, dataset.name]
    set: [agmixup.beta, agmixup.gamma]
    rows:
      - [agmixup, CiteSeer, 0.5, 1.5]
      - [agmixup, PubMed, 1.5, 0.9]
