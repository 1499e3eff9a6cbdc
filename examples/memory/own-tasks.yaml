- id: remember
  instruction: Remember the project Atlas, with the note "due in May".
  calls:
    - name: create_entities
      arguments: {entities: [{name: Atlas, entityType: project, observations: [due in May]}]}

- id: recall
  instruction: When is Atlas due?
  setup:
    - name: create_entities
      arguments: {entities: [{name: Atlas, entityType: project, observations: [due in June]}]}
  answers: [June]

- id: forget
  instruction: Forget one of my two projects.
  replies: [Atlas.]
  setup:
    - name: create_entities
      arguments:
        entities:
          - {name: Atlas, entityType: project, observations: []}
          - {name: Beacon, entityType: project, observations: []}
  condition: keys(entities) == ['Beacon']
