from elastic_keras.cli import main

main()
