# docs/runs.md of release 0.2.0. Frozen: see ../breaks.yaml.
examples:
  python: |
    run = lit_seq.RunFolder("runs/x")
    Trainer(max_epochs=5, callbacks=[run]).fit(model, data, ckpt_path=run.last)  # starts the run, or continues it
  report: |
    lit-seq report runs/a runs/b -o report.html
  resume: |
    lit-seq fit ... --out runs/x --ckpt_path last     # continues the run, or starts it if there is none
    lit-seq fit --ckpt_path runs/x                    # continues it with the settings that it had
  fine-tune: |
    lit-seq fit --init_from runs/x --data.train other/train --trainer.max_epochs 3 --out runs/y
  mix: |
    lit-seq fit --init_from runs/x --data.train '[new/train, old/train]' --data.valid '{new: new/valid, old: old/valid}' --out runs/y
  test: |
    lit-seq test --ckpt_path runs/x --data.test corpus/test
    lit-seq predict --ckpt_path runs/x --data.predict input.de -o output.en --trainer.devices 4
  repeat: lit-seq fit --config runs/x/config.yaml --out runs/y
  help: --model.help Translator
  python-assign: model.optimizer.lr = 1e-4
  python-report: lit_seq.report(["runs/a", "runs/b"])
flags:
  report: [--group]
settings:
  - under: --config lm/tiny
    shown:
      - --model.optimizer SGD
      - --model.network:keep GRU
      - --trainer.logger TensorBoardLogger --trainer.logger.save_dir logs
      - --trainer.max_epochs 5
      - --trainer.max_steps 2000
      - --trainer.max_time 00:00:10:00
      - --trainer.deterministic true
  - under: --config translation/tiny
    shown:
      - --out
      - --monitor
      - --keep
      - --save_every
      - --trainer.log_every_n_steps
      - --trainer.check_val_every_n_epoch
      - --trainer.val_check_interval
      - --trainer.precision
      - --model.schedule.passes
      - --model.optimizer.lr
      - --model.optimizer.clip
      - --model.test_beam
      - --model.compile
      - --model.head_start
      - --model.network.init
      - --model.head.frequency_bias
      - --model.embeddings.vectors
      - --data.test
commands:
  - lit-seq validate
extras: [tensorboard]
names: [UserError, MovingAverage, AveragedSGD, GradientNorms, Linear]
results:
  folder: [best.ckpt, last.ckpt, config.yaml, samples.json, metrics.csv]
  metrics: [train_loss]
  mixed: [val_new_bleu, val_old_chrf, val_bleu]
