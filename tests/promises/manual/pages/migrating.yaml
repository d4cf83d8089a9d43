# docs/migrating.md of release 0.2.0. Frozen: see ../breaks.yaml.
commands:
  - lit-seq fit --config config.yaml
  - lit-seq test
  - lit-seq predict
  - lit-seq translate
  - lit-seq score
  - lit-seq average
  - lit-seq translate a.ckpt b.ckpt
flags:
  fit: [--config, --import]
  translate:
    [--beam, --nbest, --length-penalty, --length-offset 5, --min-length, --max-ratio, --max-length, --no-repeat,
     --prefixes FILE, --top-k, --import]
switches:
  translate: [--sample]
settings:
  - under: --config translation/tiny
    shown:
      - --data.train
      - --data.source
      - --data.target
      - --data.tokenizer Words --data.tokenizer.file FILE
      - --data.target_tokenizer
      - --data.batch_tokens
      - --data.batch_size
      - --data.weights
      - --data.max_length
      - --data.truncate
      - --trainer.accumulate_grad_batches
      - --trainer.max_steps
      - --trainer.max_epochs
      - --trainer.max_time
      - --model.network.dim
      - --model.network.feed_forward
      - --model.network.encoder_layers
      - --model.network.heads
      - --model.network.norms.before
      - --model.network.norms.start
      - --model.embeddings.vectors
      - --model.network.dropout
      - --model.network.dropout_warmup 0
      - --model.label_smoothing
      - --model.optimizer AdamW
      - --model.optimizer.lr
      - --model.optimizer.clip
      - --model.schedule InverseSqrt
      - --model.schedule.warmup_steps
      - --trainer.precision 16-mixed
      - --trainer.devices
      - --trainer.num_nodes
      - --out
      - --keep
      - --monitor
      - --ckpt_path
      - --init_from
