data:
  instruct_data: "/home/user/data/four recipes.jsonl"  # cut down to four lines, to no avail
model_id_or_path: "/home/user/models/7B"
lora:
  rank: 64
seq_len: 32768
batch_size: 1
# max_steps: 300
max_steps: 20
optim:
  lr: 6.e-5
  weight_decay: 0.1
  pct_start: 0.05
run_dir: "/home/user/runs/recipes"
