# by_preset lists the values for generator.preset = tiny, small and paper.
name: stylegan2_ada
source: auto
latent: ${by_preset:32,64,512}
style: ${by_preset:64,64,512}
mapping_layers: 2
discriminator_mapping_layers: ${by_preset:0,0,8}
spread_within_class: ${by_preset:true,true,false}
channel_base: ${by_preset:256,384,32768}
channel_max: ${by_preset:32,48,512}
clamp: ${by_preset:null,null,256}
steps: ${by_preset:3000,5500,1562500}
batch_size: ${by_preset:32,32,64}
lr: ${by_preset:0.01,0.01,0.0025}
r1: ${by_preset:1.0,1.0,0.01}
ada_target: 0.6
ada_images: ${by_preset:100k,100k,500k}
ada_limit: 0.85
sampling:
  truncation: 1.0
