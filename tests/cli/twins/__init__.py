"""The models of configs/models/ as ordinary JAX programs, written from the manual and not from the compiler.

No twin reads its model file, so a change to one needs the same change here. Each module has:

    predict(weights, batch)      the outputs, by name
    loss(weights, batch, step)   the loss, and the running statistics as the step leaves them
    optimizer(name)              the update rule of a parameter
    touched(batch)               for each table, the ids that are looked up in it
"""
