from vkkit.cli import main

main()
