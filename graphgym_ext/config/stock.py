"""What becomes of each key of GraphGym, its standalone version and GraphGPS.

A key is honoured, refused, or unable to change a result. A component that starts to honour a
refused key declares it with ``keys.declare``.
"""

from typing import Any

from torch_geometric.graphgym import register

from graphgym_ext.plugin.keys import Key, declare, ranges

declare(Key("name_tag", "", "Suffix of the results folder's name."))
declare(
    Key("wandb.use", False, "Send curves to Weights & Biases."),
    Key("wandb.project", "graphgym-ext", "The project there."),
    Key("wandb.entity", "", "The team there. Empty: your own."),
    Key("wandb.name", "", "The group of this study's runs there. Empty: the folder's name."),
)

HONOURED = (
    Key("out_dir", "results", "Folder that holds the results folders."),
    Key("accelerator", "auto", "`auto` (every GPU, else the CPU), `cpu`, `cuda` or `cuda:N`."),
    Key("seed", 0, "Model seed of the first repeat; repeat r has `seed + r`.", low=0, high=2**31),
    Key("round", 4, "Decimal places in `stats.json`.", low=0),
    Key("num_threads", 1, "CPU threads of each worker.", low=1, high=1024),
    Key("metric_best", "auto", "Metric that picks the best epoch; `auto` is the dataset's own."),
    Key("metric_agg", "argmax", "Direction of a custom metric.", ("argmax", "argmin")),
    Key("custom_metrics", [], "Registered metrics to log beside the built-in ones."),
    Key("dataset.task", "node", "What is predicted.", ("node", "graph", "link_pred", "edge")),
    Key("dataset.node_encoder", False, "Embed node features first."),
    Key("dataset.node_encoder_name", "Atom", "Registered node encoder."),
    Key("dataset.node_encoder_bn", True, "Batch norm after the node encoder."),
    Key("dataset.edge_encoder", False, "Embed edge features first."),
    Key("dataset.edge_encoder_name", "Bond", "Registered edge encoder."),
    Key("dataset.edge_encoder_bn", True, "Batch norm after the edge encoder."),
    Key("dataset.edge_dim", 128, "Width of the edge features, where the data has none.", low=0),
    Key("train.batch_size", 16, "Graphs in a mini-batch.", low=1, search=(32, 64, 128)),
    Key("train.eval_period", 1, "Epochs between evaluations.", low=1),
    Key("train.skip_train_eval", False, "Log the training loss, but no training metrics."),
    Key("train.ckpt_period", 100, "Epochs between the checkpoints that a run resumes from.", low=1),
    Key("train.enable_ckpt", True, "Write checkpoints."),
    Key("model.type", "gnn", "Registered network."),
    Key("model.match_upper", True, "Round a parameter budget up, not down."),
    Key("model.loss_fun", "cross_entropy", "Loss; regression turns `cross_entropy` into `mse`."),
    Key("model.size_average", "mean", "Reduction of the loss.", ("mean", "sum")),
    Key("model.thresh", 0.5, "Decision threshold of two-class tasks.", low=0, high=1),
    Key("model.edge_decoding", "dot", "Link score.", ("dot", "cosine_similarity", "concat")),
    Key("model.graph_pooling", "add", "Registered pooling of graph tasks."),
    Key("gnn.head", "default", "Registered head; `default` is the task's."),
    Key("gnn.layers_pre_mp", 0, "Linear layers before message passing.", low=0, high=1000),
    Key("gnn.layers_mp", 2, "Message-passing layers.", low=0, high=1000, search="int(2,6)"),
    Key("gnn.layers_post_mp", 0, "Layers of the head; 0 means 1.", low=0, high=1000),
    Key("gnn.dim_inner", 16, "Hidden width.", low=1, high=65536, search=(64, 128, 256, 512)),
    Key("gnn.layer_type", "generalconv", "Registered layer."),
    Key("gnn.stage_type", "stack", "Registered stage."),
    Key("gnn.batchnorm", True, "Batch norm after each layer.", search=(False, True)),
    Key("gnn.act", "relu", "Registered activation."),
    Key(
        "gnn.dropout",
        0.0,
        "Dropout after each layer.",
        low=0,
        high=1,
        dropout=True,
        search="uniform(0,0.8)",
    ),
    Key(
        "gnn.agg", "add", "Aggregation of the general layers.", ("add", "sum", "mean", "max", "min")
    ),
    Key("gnn.normalize_adj", False, "Degree normalisation in the general layers."),
    Key("gnn.msg_direction", "single", "Messages of `generaledgeconv`.", ("single", "both")),
    Key("gnn.self_msg", "concat", "Self message of the general layers.", ("none", "add", "concat")),
    Key("gnn.att_heads", 1, "Attention heads.", low=1),
    Key("gnn.l2norm", True, "L2-normalise rows after each layer.", search=(False, True)),
    Key(
        "gnn.keep_edge",
        0.5,
        "Share of edges that `generalsampleedgeconv` keeps.",
        low=0,
        high=1,
        search="uniform(0.3,1)",
    ),
    Key("optim.optimizer", "adam", "Registered optimizer."),
    Key("optim.base_lr", 0.01, "Learning rate.", low=0, search="loguniform(1e-3,5e-2)"),
    Key("optim.weight_decay", 5e-4, "Weight decay.", low=0, search="loguniform(1e-6,1e-2)"),
    Key("optim.momentum", 0.9, "Momentum of SGD.", low=0),
    Key("optim.scheduler", "cos", "Registered learning-rate schedule."),
    Key("optim.steps", [30, 60, 90], "Epochs at which the `step` schedule decays."),
    Key("optim.lr_decay", 0.1, "Factor of the `step` schedule.", low=0),
    Key("optim.max_epoch", 200, "Most epochs of a run.", low=1, high=10**7),
    Key("bn.eps", 1e-5, "Epsilon of batch norm.", low=0),
    Key("bn.mom", 0.1, "Momentum of batch norm.", low=0, high=1),
)


@ranges
def _by_task_and_optimizer(config: dict[str, Any]) -> dict[str, Any]:
    """An epoch of a graph task has many steps, and each costs more."""
    found: dict[str, Any] = {}
    if config["dataset"]["task"] == "graph":
        found |= {"optim.base_lr": "loguniform(3e-4,1e-2)", "gnn.dropout": "uniform(0,0.5)"}
        found |= {"gnn.dim_inner": (32, 64, 128, 256), "gnn.layers_mp": "int(2,5)"}
    if config["optim"]["optimizer"] in ("sgd", "adagrad"):
        found["optim.base_lr"] = "loguniform(3e-3,0.5)"
    if config["optim"]["optimizer"] == "adamW":
        found["optim.weight_decay"] = "loguniform(1e-4,1)"
    return found


# Keys whose value must be a name in one of GraphGym's registries.
REGISTRIES: dict[str, dict[str, Any]] = {
    "model.type": register.network_dict,
    "model.graph_pooling": register.pooling_dict,
    "gnn.head": register.head_dict,
    "gnn.layer_type": register.layer_dict,
    "gnn.stage_type": register.stage_dict,
    "gnn.act": register.act_dict,
    "optim.optimizer": register.optimizer_dict,
    "optim.scheduler": register.scheduler_dict,
    "dataset.node_encoder_name": register.node_encoder_dict,
    "dataset.edge_encoder_name": register.edge_encoder_dict,
    "custom_metrics": register.metric_dict,
}

# Further values of those keys, which a built-in network reads by itself.
OTHER_NAMES: dict[str, tuple[str, ...]] = {}

# Accepted with any value, and left out of a run's identity: none can change a score, but for
# dataset.conventions, which counts through `identity.REVISIONS`.
NEUTRAL = tuple(
    """
    out_dir name_tag accelerator devices print cfg_dest tensorboard_each_run tensorboard_agg
    num_workers view_emb gpu_mem benchmark mem.inplace dataset.dir dataset.cache_dir
    dataset.conventions wandb.use wandb.project wandb.entity wandb.name
    dataset.cache_save dataset.cache_load train.ckpt_period train.auto_resume train.ckpt_clean
    """.split()  # noqa: SIM905
)

# Accepted with any value: settings of refused features, or of nothing in GraphGym itself.
IDLE = tuple(
    """
    train.iter_per_epoch train.walk_length train.neighbor_sizes train.node_per_graph train.radius
    val.node_per_graph val.radius dataset.encoder dataset.encoder_name dataset.encoder_bn
    dataset.encoder_dim dataset.location gnn.clear_feature
    """.split()  # noqa: SIM905
)

_SAMPLING = "node tasks train on the whole graph"
_LINKS = "a link task draws its edges once for each split"
_UNUSED = "no built-in component reads it"

# Accepted at GraphGym's default only, unless a user's plugin reads the key.
REFUSED = {
    "dataset.transform": "see rewire.method and rwse.steps",
    "dataset.tu_simple": _UNUSED,
    "dataset.label_table": _UNUSED,
    "dataset.label_column": "see dataset.label_columns",
    "dataset.resample_disjoint": _LINKS,
    "dataset.resample_negative": _LINKS,
    "train.sampler": _SAMPLING,
    "train.sample_node": _SAMPLING,
    "val.sampler": _SAMPLING,
    "val.sample_node": _SAMPLING,
    "train.epoch_resume": "a run resumes from its last checkpoint",
    "gnn.skip_every": "skip connections span one layer",
    "gnn.att_final_linear": _UNUSED,
    "gnn.att_final_linear_bn": _UNUSED,
}

# Keys that PyG's GraphGym lacks: the values that ask for nothing new, and why others are refused.
FOREIGN: dict[str, tuple[tuple[Any, ...], str]] = {
    "train.mode": (("standard", "custom"), "there is one training loop"),
    "gnn.flow": (("source_to_target",), "messages flow from source to target"),
    "posenc_RWSE.model": (("linear",), "the encoding gets one linear layer"),
    "posenc_RWSE.raw_norm_type": (("batchnorm",), "the encoding is batch-normalised"),
    "posenc_RWSE.kernel.times": (([], None), "set rwse.steps"),
    "posenc_RWSE.pass_as_var": ((False,), "no built-in layer reads it"),
    "posenc_LapPE.model": (("deepset",), "eigenpairs pass through a DeepSet"),
    "posenc_LapPE.raw_norm_type": (("none", None), "eigenpairs are not normalised"),
    "posenc_LapPE.eigen.eigvec_norm": (("l2",), "eigenvectors have unit length"),
    "posenc_LapPE.post_layers": ((0,), "no layer follows the sum"),
    "posenc_LapPE.pass_as_var": ((False,), "no built-in layer reads it"),
    "graphormer.use_graph_token": ((False,), "there is no Graphormer"),
    "gt.layer_norm": ((False,), "GPSModel has batch norm or none"),
    "run_multiple_splits": (([], None), "--repeat walks through the splits"),
}

# Read and dropped: what GraphGym adds to a dumped config, and details of the foreign keys above.
DROPPED = (
    "run_dir",
    "params",
    "share.",
    "wandb.",
    "posenc_",  # An encoding counts only through the encoder's name.
    "gt.full_graph",
    "gt.gamma",
    "gt.residual",
    "train.eval_smoothing_metrics",
    "dataset.split_dir",
    "example_arg",
    "example_group.",
)

WALK_LENGTHS = "posenc_RWSE.kernel.times_func"
RENAMED = {"device": "accelerator", "posenc_RWSE.dim_pe": "rwse.dim", WALK_LENGTHS: "rwse.steps"}
RENAMED |= {
    "posenc_LapPE.dim_pe": "lappe.dim",
    "posenc_LapPE.layers": "lappe.layers",
    "posenc_LapPE.eigen.max_freqs": "lappe.frequencies",
    "posenc_LapPE.eigen.laplacian_norm": "lappe.laplacian",
}
