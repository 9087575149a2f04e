"""What every unit is made from: blocks, pipelines, streams, number formats and addressing."""
