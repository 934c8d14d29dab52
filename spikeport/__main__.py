from spikeport.cli import main

main()
