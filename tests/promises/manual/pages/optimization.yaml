# docs/optimization.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  tuner: Tuner(trainer).lr_find(model, datamodule=data)
  python: optimizer=lit_seq.AdamW(lr=1e-3)
settings:
  - under: --config translation/tiny
    shown:
      - --model.optimizer AdamW --model.optimizer.lr 1e-3
      - "--model.optimizer.lr_scales '{embeddings: 0.5, network.encoder: 0.1}'"
      - --model.add_ons+=WeightPenalty --model.add_ons.l1 1e-6
      - --trainer.gradient_clip_val
      - --trainer.callbacks+=GradientNorms
      - --trainer.callbacks+=MovingAverage
      - --trainer.callbacks+=AveragedSGD
      - --trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_loss --trainer.callbacks.patience 3
  - under: --config translation/tiny --model.optimizer TorchOptimizer --model.schedule TorchSchedule
    shown:
      - "--model.optimizer.path torch.optim.RAdam --model.optimizer.arguments '{eps: 1.0e-6}'"
      - "--model.schedule.path torch.optim.lr_scheduler.StepLR --model.schedule.arguments '{step_size: 1000}'"
arguments:
  Muon: [lr, weight_decay, clip, norm_type, lr_scales]
  AdamW: [lr, weight_decay, clip, norm_type, lr_scales, amsgrad]
  Adam: [lr, weight_decay, clip, norm_type, lr_scales, amsgrad]
  SGD: [lr, weight_decay, clip, norm_type, lr_scales]
  AdaDelta: [lr, weight_decay, clip, norm_type, lr_scales]
  TorchOptimizer: [lr, weight_decay, clip, norm_type, lr_scales, path]
  Linear: [warmup, decay]
  Cosine: [floor]
  InverseSqrt: [warmup_steps]
  Plateau: [divisor, patience]
  TorchSchedule: [path]
