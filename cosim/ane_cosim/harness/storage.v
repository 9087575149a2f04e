// The array behind the DRAM model and the vector player, filled from a file and written back to
// one in a single cycle. It is Verilog because Amaranth cannot emit a memory of hundreds of MB.
module ane_storage #(
  parameter BYTES = 4,  // in a word; a multiple of 4
  parameter DEPTH = 1   // where the array cannot be sized at run time
) (
  input clk,
  input load,
  input dump,
  input [31:0] words,
  input read_enable,
  input [31:0] read_address,
  output reg [8*BYTES-1:0] read_data,
  input [BYTES-1:0] write_enable,
  input [31:0] write_address,
  input [8*BYTES-1:0] write_data
);
`ifdef VERILATOR
  reg [8*BYTES-1:0] array [];
`else
  reg [8*BYTES-1:0] array [0:DEPTH-1];
`endif
  reg [8*BYTES-1:0] word;
  integer file, index;

  initial read_data = 0;

  always @(posedge clk) begin
    if (read_enable)
      read_data <= array[read_address];

    if (write_enable != 0) begin
      word = array[write_address];
      for (index = 0; index < BYTES; index = index + 1)
        if (write_enable[index]) begin
          word[8*index +: 8] = write_data[8*index +: 8];
`ifndef VERILATOR
          // A dump would turn X into 0, which is often the right answer. This rarely is.
          if (^word[8*index +: 8] === 1'bx)
            word[8*index +: 8] = 8'ha5;
`endif
        end
      array[write_address] = word;
    end

    if (load) begin
`ifdef VERILATOR
      array = new[words];
`endif
      file = $fopen("load.bin", "rb");
      for (index = words - 1; index >= 0; index = index - 1) begin
        if ($fread(word, file) != BYTES) begin
          $display("Error: load.bin is too short");
          $finish;
        end
        array[index] = word;
      end
      $fclose(file);
    end

    if (dump) begin
      file = $fopen("dump.bin", "wb");
      for (index = 0; index < words; index = index + 1)
        $fwrite(file, "%u", array[index]);
      $fclose(file);
    end
  end
endmodule
