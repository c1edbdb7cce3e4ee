command: [yolo, train, model=tiny_detector.yaml, data=shapes/data.yaml, imgsz=64, batch=4, nbs=4,
          optimizer=AdamW, warmup_epochs=0, mosaic=0, plots=False, project=${trial_dir}, ${args_no_hyphens}]
metric: metrics/mAP50-95(B)
mode: max
steps: 6
params:
  lr0: {loguniform: [1e-5, 1e-2], default: 1e-3}
  epochs: ${steps}
