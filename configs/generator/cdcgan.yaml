# by_preset lists the values for generator.preset = tiny, small and paper.
name: cdcgan
source: train
width: ${by_preset:64,32,128}
latent: ${by_preset:32,64,100}
steps: ${by_preset:4000,5000,156250}
batch_size: 64
lr: ${by_preset:5e-4,4e-4,2e-4}
ema: ${by_preset:true,true,false}
